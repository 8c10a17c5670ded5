//! `sparkyard top`: the busy queues and the largest applications, redrawn as they change.

use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue, style::Print};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::kubeconfig::Connection;
use super::lists::{ListFlags, Selection};
use super::screen::{amounts, plain};
use super::session::{Session, status_warnings};
use super::tables;
use crate::kubernetes::now;
use crate::report::{AppView, Filter, NodeState, QueueReport, Report};
use crate::resources::Resources;

const KEYS: &str = "q quits; c, m and a sort by cpu, memory and age; arrows scroll";

#[derive(clap::Args)]
pub struct Args {
    /// How often to read the status
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = super::flags::at_least::<1>)]
    interval: Duration,
    /// Print one screen and end, as happens when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// What comes first: the largest, or the oldest
    #[arg(long, value_enum, default_value_t = Sort::Cpu)]
    sort: Sort,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    common: ListFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    Cpu,
    Memory,
    Age,
}

struct TopView {
    report: Report,
    filter: Filter,
    sort: Sort,
    /// How many applications have been scrolled past, and how many columns.
    scroll: (usize, usize),
    fault: Option<String>,
}

impl TopView {
    fn apps(&self) -> Vec<&AppView> {
        let live = self.report.apps.iter().map(|app| &**app).filter(|app| !app.state.has_ended());
        let mut apps: Vec<_> = live.filter(|app| self.filter.admits(app)).collect();
        apps.sort_by_key(|app| match self.sort {
            Sort::Cpu => (-app.used.cpu(), app.submitted),
            Sort::Memory => (-app.used.memory(), app.submitted),
            Sort::Age => (0, app.submitted),
        });
        apps
    }

    /// The queues that have running or waiting applications, in or below them.
    fn queues(&self) -> Vec<&QueueReport> {
        let is_busy = |queue: &&QueueReport| queue.tally.running_apps > 0 || queue.tally.waiting_apps > 0;
        let queues = self.report.queues.iter().filter(|queue| self.filter.admits_queue(&queue.view.path));
        queues.filter(is_busy).collect()
    }

    /// The text of one screen of `height` lines, of which queues get at most a third.
    fn frame(&self, height: usize) -> String {
        let (nodes, apps, queues) = (&self.report.nodes, self.apps(), self.queues());
        let ready = || nodes.iter().filter(|node| node.state == NodeState::Ready);
        let running = apps.iter().filter(|app| app.granted_pods > 0).count();
        let mut text = format!(
            "{}   Applications: {running} running, {} waiting   Nodes: {} of {} usable\nSpark uses {}; free: {}\n",
            self.report.at,
            apps.len() - running,
            ready().count(),
            nodes.len(),
            amounts(&nodes.iter().map(|node| &node.used).sum::<Resources>()),
            amounts(&ready().map(|node| &node.free).sum::<Resources>()),
        );
        for warning in self.fault.iter().cloned().chain(status_warnings(&self.report)) {
            text += &format!("warning: {}\n", plain(&warning));
        }
        let shown = queues.len().min(height / 3);
        text += &format!("\n{}", tables::queues(&queues[..shown]));
        if shown < queues.len() {
            text += &format!("and {} more busy queues\n", queues.len() - shown);
        }
        let room = height.saturating_sub(text.lines().count() + 2);
        text + "\n" + &tables::apps(apps.into_iter().skip(self.scroll.0).take(room), now())
    }

    fn draw(&self) -> std::io::Result<()> {
        let (width, height) = terminal::size().ok().filter(|(_, rows)| *rows > 0).unwrap_or((80, 24));
        let (frame, mut out) = (self.frame(usize::from(height) - 1), Vec::new());
        let lines = frame.lines().map(|line| (line, self.scroll.1)).chain(std::iter::repeat(("", 0)));
        for (row, (line, skipped)) in (0..).zip(lines.take(usize::from(height) - 1).chain([(KEYS, 0)])) {
            let part: String = line.chars().skip(skipped).take(width.into()).collect();
            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine), Print(part))?;
        }
        stdout().write_all(&out).and_then(|()| stdout().flush())
    }

    /// Applies a key press. Returns false to quit.
    fn handle_key(&mut self, event: &Event) -> bool {
        let Event::Key(key) = event else { return true };
        let (down, right) = self.scroll;
        match key.code {
            KeyCode::Char('c' | 'd') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c') => self.sort = Sort::Cpu,
            KeyCode::Char('m') => self.sort = Sort::Memory,
            KeyCode::Char('a') => self.sort = Sort::Age,
            KeyCode::Down => self.scroll.0 = down + 1,
            KeyCode::Up => self.scroll.0 = down.saturating_sub(1),
            KeyCode::PageDown => self.scroll.0 = down + 20,
            KeyCode::PageUp => self.scroll.0 = down.saturating_sub(20),
            KeyCode::Right => self.scroll.1 = (right + 20).min(200),
            KeyCode::Left => self.scroll.1 = right.saturating_sub(20),
            _ => {}
        }
        true
    }
}

/// Keeps the terminal in raw mode and on its alternate screen, until it is dropped.
struct RawTerminal;

impl RawTerminal {
    fn take() -> std::io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(screen)
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = execute!(stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<()> {
    let session = Session::open(connection, &args.common.home).await?;
    let report = session.status().await?;
    let mut view =
        TopView { report, filter: args.selection.filter(), sort: args.sort, scroll: (0, 0), fault: None };
    if args.once || args.common.output.is_json() || !stdout().is_terminal() {
        if args.common.output.is_json() {
            status_warnings(&view.report).into_iter().for_each(super::screen::warn);
        }
        let value = json!({"at": view.report.at, "queues": view.queues(), "apps": view.apps()});
        return args.common.output.print(&value, || view.frame(usize::MAX));
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let _screen = RawTerminal::take()?;
    let (sender, mut events) = mpsc::channel(16);
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {});
    let read = || async {
        tokio::time::sleep(args.interval).await;
        session.status().await
    };
    let mut next = Box::pin(read());
    loop {
        view.scroll.0 = view.scroll.0.min(view.apps().len().saturating_sub(1));
        view.draw()?;
        tokio::select! {
            report = &mut next => {
                view.fault = report.map(|report| view.report = report).err().map(|cause| cause.to_string());
                next = Box::pin(read());
            }
            event = events.recv() => if !event.is_some_and(|event| view.handle_key(&event)) {
                return Ok(());
            },
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
        }
    }
}
