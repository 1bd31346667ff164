"""What a run shows in TensorBoard."""

import io

import pytest
from conftest import ROOT
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hytq
from hytq.reports import pictures
from hytq.runs.folder import RunFolder


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def test_the_overview_the_hyperparameters_and_the_pictures(tmp_path):
    env, settings = f"{ROOT}/tests/simulators/forms.py:Drift", {"horizon": 6, "iterations": 2, "model": "linear"}
    hytq.train(tmp_path, env=env, divergence="none", progress=False, **settings)
    folder, shown = RunFolder(tmp_path), events(tmp_path / "tensorboard")
    history, tags = folder.read_checkpoint().history, sorted(shown.Tags()["scalars"])
    assert tags[0] == "0 overview/a. greedy return" and "0 overview/z. info: x" in tags and len(tags) < 55
    greedy, place = shown.Scalars(tags[0]), shown.Scalars("info/x")
    assert [one.step for one in greedy] == [report["steps/simulator"] for report in history]
    assert greedy[-1].value == pytest.approx(history[-1]["return/validation"]) == 6 * place[-1].value
    assert shown.Scalars("return/shifted") and shown.Scalars("final/return")[0].value == greedy[-1].value
    assert b"learning_rate" in shown.PluginTagToContent("hparams")["_hparams_/session_start_info"]

    pictures.write(folder, None)
    drawn = {}
    for file in (tmp_path / "tensorboard" / "pictures").iterdir():
        drawn |= {tag: events(file).Images(tag)[0].encoded_image_string for tag in events(file).Tags()["images"]}
    assert Image.open(io.BytesIO(drawn["0 overview/the greedy policy"])).n_frames == 6
    assert Image.open(io.BytesIO(drawn["loss/by_step"])).format == "PNG"
