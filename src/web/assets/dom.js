// Describes elements as plain objects and brings the page in line with them. Elements that stay are
// kept, and with them focus and selection. Strings only ever become text nodes or attribute values.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

const flatten = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false && child !== "")
    .map((child) => (typeof child === "object" ? child : { text: String(child) }));

/** `name` is a tag with classes, such as "td.number". A `key` follows an element that moves. */
export function h(name, props, ...children) {
  const hasProps = props?.constructor === Object && !("tag" in props);
  const [tag, ...classes] = name.split(".");
  const { key, class: more, ...rest } = hasProps ? props : {};
  rest.class = [...classes, more].filter(Boolean).join(" ") || null;
  return { tag, key, props: rest, children: flatten(hasProps ? children : [props, children]) };
}

function setProperty(element, name, value) {
  if (name.startsWith("on")) element[name] = value;
  else if (name === "style") element.style.cssText = value ?? "";
  else if (value === null || value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

function update(node, next) {
  const last = described.get(node)?.props ?? {};
  described.set(node, next);
  if (!next.tag) {
    if (node.data !== next.text) node.data = next.text;
    return;
  }
  for (const name of Object.keys({ ...last, ...next.props })) {
    if (last[name] !== next.props[name]) setProperty(node, name, next.props[name]);
  }
  render(node, next.children);
  if ("value" in next.props && node.value !== next.props.value) node.value = next.props.value;
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

export function render(parent, ...children) {
  const kind = (item) => `${item?.tag} ${item?.key}`;
  const spare = Map.groupBy(parent.childNodes, (node) => kind(described.get(node)));
  const pairs = flatten(children).map((next) => [spare.get(kind(next))?.shift() ?? create(parent, next), next]);
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  let place = parent.firstChild;
  for (const [node, next] of pairs) {
    update(node, next);
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
  if (focused !== document.activeElement && parent.contains(focused)) focused.focus({ preventScroll: true });
}
