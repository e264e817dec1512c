// Appended to a report. It uses the page as a person would, and leaves what it saw, as JSON, in a last element.
(() => {
  const byId = (id) => document.getElementById(id);
  const canvases = [...document.querySelectorAll("canvas")];
  const [serial] = canvases, box = serial.getBoundingClientRect();
  const at = (share) => ({ clientX: box.left + share * box.width, clientY: box.top + 10, cancelable: true });
  const point = (type, share, buttons = 0) => serial.dispatchEvent(new PointerEvent(type, { ...at(share), buttons }));
  const pictures = () => canvases.map((canvas) => canvas.toDataURL());
  const range = () => byId("range").textContent.match(/[\d.]+/g).map(Number);
  const hovered = (share) => {
    point("pointermove", share);
    return byId("tip").hidden ? null : byId("tip").firstChild.innerText;
  };

  const seen = { heading: document.querySelector("h1").innerText, canvases: canvases.length, whole: range() };
  seen.names = [...new Set([0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9].map(hovered))];
  seen.details = byId("tip").lastChild.innerText;
  point("pointerleave", 0);
  seen.tipHides = byId("tip").hidden;

  const before = pictures();
  serial.dispatchEvent(new WheelEvent("wheel", { ...at(0.9), deltaY: -800 }));
  seen.zoomed = range();
  seen.allRedrawn = pictures().every((picture, index) => picture !== before[index]);
  seen.zoomedName = hovered(0.5);
  point("pointerdown", 0.5, 1);
  point("pointermove", 0.7, 1);
  seen.panned = range();
  byId("zoom-all").click();
  seen.reset = range();
  byId("zoom-in").click();
  seen.halved = range();
  byId("zoom-all").click();

  byId("find").value = "no such task";
  byId("find").dispatchEvent(new Event("input"));
  seen.searchDims = pictures()[0] !== before[0];
  seen.boldElements = document.querySelectorAll("b").length;
  document.body.append(Object.assign(document.createElement("output"), { textContent: JSON.stringify(seen) }));
})();
