import re
import subprocess
import sys


def test_the_demo_comes_near_table_1_and_saves_a_picture(tmp_path):
    run = subprocess.run([sys.executable, "-m", "localfit"], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    rows = [line.split()[-7:] for line in run.stdout.splitlines() if re.match(r"[a-g]\) ", line)]
    assert len(rows) == 7
    assert all(float(row[2]) < float(row[5]) + 0.04 for row in rows)
    assert (tmp_path / "localfit-table1.png").read_bytes().startswith(b"\x89PNG")
