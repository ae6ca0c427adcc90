// After a reload, the browser may restore the scroll place while tables are still folding and charts growing, and miss it.
try {
  const [key, place] = [location.pathname, sessionStorage.getItem(location.pathname)];
  const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
  if (isReload && place) addEventListener("load", () => scrollTo(0, Number(place)));
  addEventListener("pagehide", () => sessionStorage.setItem(key, scrollY));
} catch {
  // Storage is blocked, so the browser's own attempt stands.
}
