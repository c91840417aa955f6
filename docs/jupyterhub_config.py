"""JupyterHub for a class that shares one read-only folder of models. See classroom.md."""

import shlex
import sys

c = get_config()  # noqa: F821

MODELS = "/srv/llmviz-models"  # written by `llmviz pack`; students can read it, but not write

c.JupyterHub.bind_url = "http://127.0.0.1:8000"  # put a proxy with HTTPS in front
c.Authenticator.allowed_groups = {"llmviz"}  # students log in with their accounts on this machine

# Each start brings the student's copy of the course up to date, and keeps their edits.
python = shlex.quote(sys.executable)
start = f"{python} -m llmviz lab --copy-only ~/my-course && exec {python} -m jupyterhub.singleuser"
c.Spawner.cmd = ["sh", "-c", start + ' "$@"', "llmviz"]
c.Spawner.args = ["--ServerApp.tornado_settings={'websocket_max_message_size': 100_000_000}"]
c.Spawner.default_url = "/lab/tree/my-course/00_first_token.ipynb"
c.Spawner.http_timeout = 120  # a whole class logs in at once
c.Spawner.environment = {
    "LLMVIZ_HOME": MODELS,
    # One thread each: the cores are shared among students, not within one student's kernel.
    "NUMBA_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# A kernel is left running for each chapter that was opened, so end those idle for half an hour.
c.Spawner.args += [
    "--MappingKernelManager.cull_idle_timeout=1800",
    "--MappingKernelManager.cull_connected=True",
]
