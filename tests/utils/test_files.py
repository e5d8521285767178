import os

import pytest

import stepwise as sw
from stepwise._utils.files import open_atomically


def test_failed_write_keeps_report_and_model(tmp_path, monkeypatch):
    def fail_sync(descriptor):
        raise OSError("No space left on device")

    cohort = sw.datasets.make_cohort(80, n_genes=3, random_state=0)
    study, model = sw.evaluate(*cohort, cv=2, repeats=1, progress=False), sw.fit(*cohort)
    (path := tmp_path / "output").write_text("old")
    monkeypatch.setattr(os, "fsync", fail_sync)
    for write_output in (study.to_html, model.save):
        with pytest.raises(OSError, match="No space"):
            write_output(path)
        assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and permission bits")
def test_write_keeps_link_and_permissions(tmp_path):
    (target := tmp_path / "target").touch()
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    with open_atomically(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)
