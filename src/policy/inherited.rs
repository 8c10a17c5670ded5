//! A map that queues inherit entry by entry. Each queue holds only its own entries.

use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inherited<V>(Option<Arc<Layer<V>>>);

#[derive(Debug, PartialEq)]
struct Layer<V> {
    own: BTreeMap<String, V>,
    above: Inherited<V>,
}

impl<V: Clone> Inherited<V> {
    /// Lays a queue's own entries over these.
    pub fn overlay(&mut self, own: BTreeMap<String, V>) {
        if !own.is_empty() {
            self.0 = Some(Arc::new(Layer { own, above: self.clone() }));
        }
    }

    pub fn get(&self, key: &str) -> Option<V> {
        let layer = self.0.as_ref()?;
        layer.own.get(key).cloned().or_else(|| layer.above.get(key))
    }

    /// A copy of every entry that counts.
    pub fn to_map(&self) -> BTreeMap<String, V> {
        let Some(layer) = &self.0 else { return BTreeMap::new() };
        let mut all = layer.above.to_map();
        all.extend(layer.own.clone());
        all
    }
}
