// The page follows the jobs by fetching itself: a stream for each job would use up the browser's connections.
const BUSY_MILLISECONDS = 700;
const IDLE_MILLISECONDS = 4000;
const UNREACHABLE = "The service does not answer. The list may be out of date.";
const notice = document.getElementById("notice");
let timer;

function notify(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

// An absolute address, since `fetch` refuses one that inherits a password from the page's own.
const call = (path, options) => fetch(new URL(path, location.origin + location.pathname), options);

// While the same jobs are listed, replace only the cells that changed, so that no click or selection is lost.
function show(fresh) {
  const shown = document.getElementById("jobs");
  const ids = (list) => [...list.querySelectorAll("tr")].map((row) => row.id).join();
  if (ids(shown) !== ids(fresh)) return shown.replaceWith(fresh);
  const cells = fresh.querySelectorAll("td");
  shown.querySelectorAll("td").forEach((cell, index) => {
    if (!cell.isEqualNode(cells[index])) cell.replaceWith(cells[index]);
  });
}

async function refresh() {
  try {
    if (!document.hidden) {
      const page = await (await call("./" + location.search)).text();
      show(new DOMParser().parseFromString(page, "text/html").getElementById("jobs"));
      if (notice.textContent === UNREACHABLE) notify("");
    }
  } catch {
    notify(UNREACHABLE);
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, document.querySelector("#jobs button") ? BUSY_MILLISECONDS : IDLE_MILLISECONDS);
}

document.addEventListener("click", async ({ target }) => {
  const { post, body } = target.dataset;
  if (!post) return;
  try {
    const response = await call(post, { method: "POST", body, headers: { "Content-Type": "application/json" } });
    notify(response.ok ? "" : (await response.json()).detail);
    if (body) scrollTo(0, 0);
  } finally {
    refresh();
  }
});
document.addEventListener("visibilitychange", refresh);
timer = setTimeout(refresh, BUSY_MILLISECONDS);
