"""Real processes on loopback for tests and benchmarks: the service, PostgreSQL and a Dask cluster."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil


def eventually(condition, seconds=90):
    """Return the condition's first true value. The deadline is generous: it only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def solver_processes(pid):
    """The workers and helpers below a service or a Dask worker, oldest first."""
    found = []
    for child in psutil.Process(pid).children():
        with suppress(psutil.Error):
            if "spawn_main" in " ".join(child.cmdline()):
                found.append(child)
    return sorted(found, key=lambda child: child.pid)


class Server:
    """`snell serve` in a process of its own. Keywords are its SNELL_* settings."""

    def __init__(self, folder, host="127.0.0.1", environment=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "log"
        self.host = host
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=self.url, timeout=330, trust_env=False)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SNELL_")}
        settings = {"data_dir": self.folder / "data", "workers": 1, "drain_seconds": 0} | settings
        own = {f"SNELL_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment = inherited | own | (environment or {})

    def launch(self):
        command = [sys.executable, "-m", "app", "serve", "--host", self.host, "--port", str(self.port)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        return self

    def start(self):
        self.launch()
        eventually(self._answers)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()
        self.client.close()

    def submit(self, route, body, **parameters):
        response = self.client.post(route, json=body, params=parameters)
        assert response.status_code in (200, 202), response.text
        return response.json()

    def run(self, route, body):
        """Return a job that has succeeded."""
        job = self.submit(route, body, wait=300)
        assert job["status"] == "succeeded", job
        return job

    def upload(self, content, media_type="text/csv", **parameters):
        headers = {"Content-Type": media_type}
        response = self.client.post("/v1/datasets", content=content, headers=headers, params=parameters)
        assert response.status_code == 201, response.text
        return {"dataset": response.json()["id"]}

    def job(self, job, **parameters):
        return self.client.get(f"/v1/jobs/{job['id']}", params=parameters).json()

    def await_status(self, job, status):
        return eventually(lambda: (latest := self.job(job))["status"] == status and latest)

    def workers(self):
        return solver_processes(self.process.pid)

    def events(self):
        return [json.loads(line) for line in self.log.read_text().splitlines() if line.startswith("{")]

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.client.get("/health").status_code in (200, 503)
        return False


def postgres_programs():
    """The folder that holds PostgreSQL's server programs, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).parent


class Postgres:
    """A new, empty database."""

    def __init__(self, encoding="UTF8"):
        self._user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
        self._port = free_port()
        self._encoding = encoding
        self.url = f"postgresql://snell@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        self._folder = tempfile.mkdtemp()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-U", "snell", "-A", "trust", "-E", self._encoding, "--locale", "C", "--no-sync")
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self._port} -k {self._folder} -h 127.0.0.1"
        self._run("pg_ctl", "start", "-l", f"{self._folder}/log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    @contextmanager
    def frozen(self):
        main = psutil.Process(int(Path(self._folder, "data/postmaster.pid").read_text().split()[0]))
        main.suspend()
        children = main.children()
        try:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in [*children, main]:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _run(self, program, *arguments):
        command = [postgres_programs() / program, "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


@contextmanager
def nginx(folder, locations):
    """Yield the URL of a proxy with these `location` blocks."""
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; events {} "
        f"http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; {locations} }} }}"
    )
    process = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "error.log"])
    try:
        eventually((folder / "pid").exists)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


class DaskCluster:
    """A scheduler and two workers that speak TLS, set up as docker-compose.yml does."""

    def __init__(self, folder):
        self.folder = Path(folder)
        key, certificate, both = (self.folder / f"dask.{ending}" for ending in ("key", "crt", "pem"))
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=snell"
        subprocess.run(
            [*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        both.write_text(key.read_text() + certificate.read_text())
        tls = "DASK_DISTRIBUTED__COMM__TLS__"
        self.environment = {f"{tls}{role}__CERT": str(both) for role in ("CLIENT", "SCHEDULER", "WORKER")}
        self.environment[f"{tls}CA_FILE"] = str(certificate)
        self.environment["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] = "True"
        self.port = free_port()
        self.address = f"tls://127.0.0.1:{self.port}"

    def __enter__(self):
        self.scheduler = self.start_scheduler()
        self.workers = [self.start_worker(), self.start_worker()]
        return self

    def __exit__(self, *error):
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.wait()

    def start_scheduler(self):
        return self._dask("scheduler", "--protocol", "tls", "--port", str(self.port))

    def start_worker(self):
        options = ["--nthreads", "1", "--memory-limit", "0", "--no-nanny", "--local-directory", self.folder]
        return self._dask("worker", self.address, *options)

    def _dask(self, *arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [Path(sys.executable).with_name("dask"), *arguments, *local]
        with (self.folder / "dask.log").open("a") as log:
            return subprocess.Popen(command, env=os.environ | self.environment, stdout=log, stderr=log)
