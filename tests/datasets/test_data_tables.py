"""Tables as people and spreadsheets save them."""

import json

import numpy as np
import pytest
from gymnasium import spaces as gym

from hytq.datasets.formats import json_records
from hytq.errors import InputError
from hytq.spaces import Spaces

CLEAN = """episode,step,observation_0,observation_1,action,reward,terminated,truncated
9,0,0.5,10,1,1.5,false,false
9,1,0.25,11,0,-2,true,false
10,0,0.75,12,2,0,false,false
10,1,1.5,13,1,4,false,true
"""
HEADER, *LINES = CLEAN.splitlines()


def assert_clean(log):
    assert {name: array.tolist() for name, array in log.transitions.pairs().items()} == {
        "observations": [[0.5, 10], [0.25, 11], [0.75, 12], [1.5, 13]],
        "actions": [1, 0, 2, 1],
        "rewards": [1.5, -2, 0, 4],
        "next_observations": [[0.25, 11], [0.25, 11], [1.5, 13], [1.5, 13]],
        "terminated": [False, True, False, False],
        "truncated": [False, False, False, True],
        "steps": [0, 1, 0, 1],
        "bootstraps": [True, True, True, False],
    }


SAME = {
    "clean": CLEAN,
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , ").replace("observation_", "Observation "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,,\n  \n"),
    "title and comment": "Orders, March\n\n" + CLEAN + "# the end\n",
    "ones and zeros": CLEAN.replace("true", "1").replace("false", "0.0"),
    "out of order": "\n".join([HEADER, *LINES[::-1]]),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in [HEADER, *LINES]),
    "index and notes": "\n".join([f",{HEADER},note", *(f'{row},{line},"a,\nb"' for row, line in enumerate(LINES))]),
    "another encoding in an unused column": "\n".join(f"{line},é" for line in [HEADER, *LINES]).encode("latin-1"),
    "steps from 1": CLEAN.replace("9,1,", "9,2,")
    .replace("10,1,1.5,13", "10,2,1.5,13")
    .replace("\n9,0", "\n9,1")
    .replace("\n10,0", "\n10,1"),
    "a running step count": CLEAN.replace("\n10,0,", "\n10,2,").replace("\n10,1,", "\n10,3,"),
    "no episode": "\n".join(line.split(",", 1)[1] for line in [HEADER, *LINES]),
    "no episode or step": "\n".join(line.split(",", 2)[2] for line in [HEADER, *LINES]),
    "names that are equal as numbers": CLEAN.replace("\n9,", "\n07,").replace("\n10,", "\n7,"),
    "done beside truncated": CLEAN.replace("terminated", "done").replace("false,true", "true,true"),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_reads_as_the_clean_file(read, variant):
    log = read(SAME[variant])
    assert_clean(log)
    assert not [note for note in log.notes if note.startswith("warning")]


REFUSED = {
    "line 3: 'reward' is empty or NaN": CLEAN.replace("-2", ""),
    "line 5: 'reward' is 'lots'": CLEAN.replace("\n9,1", "\n \n\n9,1").replace("-2", "lots"),
    "line 5: 'observation_1' is empty or NaN": CLEAN.replace("13", "nan"),
    "line 5: 'reward' is 1e.99": CLEAN.replace(",4,", ",1e99,"),
    "line 5 has 4 cells; expected 8": CLEAN[:-16],
    "line 3: 'terminated' is 2; expected true or false": CLEAN.replace("true,false", "2,false"),
    "line 6: 'step' repeats step 1 of the episode at line 5": CLEAN + LINES[-1],
    "line 2: 'terminated' is set, but its episode goes on": CLEAN.replace("1.5,false", "1.5,true"),
    "line 4: 'episode' is empty": CLEAN.replace("\n10,0", "\n,0"),
    "line 3: 'reward' is '1,234', where the comma may be": CLEAN.replace("-2", '"1,234"'),
    "no 'reward' column; .*'profit'.* --column reward=NAME": CLEAN.replace("reward", "profit"),
    "has both 'reward' and 'Reward'": CLEAN.replace("truncated", "Reward"),
    "'observation_2' but no 'observation_1'": CLEAN.replace("observation_1", "observation_2"),
    r"line 3: 'reward' is '\(2\)'": CLEAN.replace("-2", "(2)"),
    "line 5: 'step' does not follow the row before": "step,obs,action,reward\n0,0,0,0\n0,1,0,0\n1,2,0,0\n1,3,0,0",
    "not UTF-8": CLEAN.encode("utf-16"),
    "holds no steps": HEADER,
    "is empty": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_faulty_file_is_refused_with_its_cause(read, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read(REFUSED[message])


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        ("Price,Stock", {"observation": "price, stock"}),
        ("state0,state1", {"observation": "state"}),
        ("Price,Stock", {"observation_0": "Price", "observation_1": "Stock"}),
    ],
)
def test_other_names_are_mapped(read, names, columns):
    text = CLEAN.replace("observation_0,observation_1", names).replace("reward", "Net Profit")
    assert_clean(read(text, columns=columns | {"reward": "Net Profit"}))


def test_what_may_be_thousands_between_semicolons_is_refused(read):
    def rewards(*cells):
        text = "obs;action;reward;terminated;truncated\n" + "".join(f"1;0;{cell};1;0\n" for cell in cells)
        return read(text).transitions.rewards.tolist()

    assert rewards("1,200", "0,5") == pytest.approx([1.2, 0.5])
    for cell in ("1.200", "1,200"):
        with pytest.raises(InputError, match=r"line 2: 'reward' .* thousands"):
            rewards(cell, "950")


def test_a_mistyped_mapping_is_refused(read):
    with pytest.raises(InputError, match="no column 'dnoe', which --column names for done"):
        read(CLEAN, columns={"done": "dnoe"})
    with pytest.raises(InputError, match=r"FIELD is one of .* not 'profit'"):
        read(CLEAN, columns={"profit": "reward"})


def test_a_gap_in_the_steps_is_never_bridged(read):
    log = read("episode,step,observation,action,reward,terminated\n0,0,5,0,1,0\n0,1,6,0,1,0\n0,3,8,1,1,1")
    assert log.transitions.bootstraps.tolist() == [True, False, True]
    assert log.transitions.steps.tolist() == [0, 1, 3]
    assert "1 gap in 'step', first after line 3" in log.notes[0]


def test_a_closing_row_gives_the_final_observation(read):
    log = read("episode,observation,action,reward,terminated\na,5,0,1,0\na,6,,,\nb,7,1,2,0\nb,8,,,1")
    rows = log.transitions
    assert rows.next_observations.tolist() == [[6], [8]]
    assert (rows.terminated.tolist(), rows.truncated.tolist()) == ([False, True], [True, False])
    assert rows.bootstraps.all()


def test_only_a_last_row_may_leave_its_next_observation_empty(read):
    text = "observation,next_observation,action,reward,terminated,truncated\n1,2,0,0,0,0\n2,,0,0,0,1\n3,,1,0,1,0"
    assert read(text).transitions.bootstraps.tolist() == [True, False, True]
    with pytest.raises(InputError, match="line 2: 'next_observation' is empty"):
        read(text.replace("1,2,", "1,,"))


def test_action_probabilities(read):
    names = ",".join(f"action_probability_{action}" for action in range(3))
    text = f"observation,action,reward,done,{names}\n0,1,0,1,.25,.75,0"
    log = read(text)
    assert log.transitions.action_probabilities.tolist() == [[0.25, 0.75, 0]]
    assert log.spaces.action == gym.Discrete(3)
    with pytest.raises(InputError, match=r"line 2: .* is 0.25 0.25 0; expected probabilities that sum to 1"):
        read(text.replace(".75", ".25"))


def records():
    for line in LINES:
        episode, step, price, stock, action, reward, terminated, truncated = json.loads(f"[{line}]")
        flags = {"terminated": terminated, "truncated": truncated}
        yield {
            "episode": episode,
            "step": step,
            "observation": [price, stock],
            "action": action,
            "reward": reward,
            **flags,
        }


@pytest.mark.parametrize("batch", [1, 300, 10_000])
def test_json_lines_of_mixed_types_in_batches_of_any_size(read, monkeypatch, batch):
    monkeypatch.setattr(json_records, "_BLOCK_BYTES", batch)
    rows = list(records())
    rows[1] |= {"terminated": 1, "reward": "-2", "episode": "9"}
    assert_clean(read("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), "log.jsonl"))
    rows[3]["observation"] = [1, 2, 3]
    with pytest.raises(InputError, match="line 4: 'observation' has 3 values; expected 2"):
        read("\n".join(map(json.dumps, rows)), "log.jsonl")


@pytest.mark.parametrize("odd_line", ["", '{"observation": 7.5, "action": 0, "reward": 1, "done": true}'])
def test_json_lines_keep_their_values_and_numbers_after_blocks_that_are_alike(read, monkeypatch, odd_line):
    monkeypatch.setattr(json_records, "_BLOCK_BYTES", 200)
    lines = [json.dumps({"observation": row, "action": 0, "reward": 1, "done": True}) for row in range(40)]
    lines.insert(20, odd_line)
    expected = [json.loads(line)["observation"] for line in lines if line]
    assert read("\n".join(lines), "log.jsonl").transitions.observations[:, 0].tolist() == expected
    lines[35] = lines[35].replace('"reward": 1', '"reward": null')
    with pytest.raises(InputError, match="line 36: 'reward' is empty"):
        read("\n".join(lines), "log.jsonl")


def test_a_key_that_appears_late_is_not_passed_over(read, monkeypatch):
    monkeypatch.setattr(json_records, "_BLOCK_BYTES", 1)
    rows = [{key: value for key, value in row.items() if key != "truncated" or value} for row in records()]
    with pytest.raises(InputError, match="line 1: 'truncated' is empty"):
        read("\n".join(map(json.dumps, rows)), "log.jsonl")


def test_a_cut_off_json_line_is_refused(read):
    with pytest.raises(InputError, match="line 4 is not valid JSON"):
        read("\n".join(map(json.dumps, records()))[:-9], "log.jsonl")


def test_dict_observations_go_by_name(read):
    spaces = Spaces(gym.Dict([("Price", gym.Box(0, 9, (1,))), ("Held", gym.Discrete(20))]), gym.Discrete(3))
    rows = [
        row | {"observation": {"Held": row["observation"][1], "Price": row["observation"][:1]}} for row in records()
    ]
    assert_clean(read("\n".join(map(json.dumps, rows)), "log.jsonl", spaces))
    text = CLEAN.replace("observation_0,observation_1", "observation.Price,observation.Held")
    assert_clean(read(text, spaces=spaces))


def test_listed_columns_meet_a_dicts_sorted_keys_by_name(read):
    spaces = Spaces(gym.Dict({"wear": gym.Box(0, 9, (1,)), "load": gym.Box(0, 9, (1,))}), gym.Discrete(2))
    text = "Wear,Load,W2,L2,action,reward,terminated\n1,2,3,4,0,0,true\n"
    data = read(text, spaces=spaces, columns={"observation": "Wear,Load", "next_observation": "W2,L2"}).transitions
    assert (data.observations.tolist(), data.next_observations.tolist()) == ([[2, 1]], [[4, 3]])
    with pytest.raises(InputError, match="W2, L2 would be read as load, wear"):
        read(text, spaces=spaces, columns={"observation": "W2,L2"})
    log = read(text.replace("W2,L2", "BeltWear,BeltLoad"), spaces=spaces, columns={"observation": "BeltWear,BeltLoad"})
    assert log.transitions.observations.tolist() == [[4, 3]]


def test_line_numbers_hold_across_batches(read):
    lines = [f"{row},{row % 7},0,{'x' * 100},1" for row in range(50_000)]
    text = "\n".join(["reward,observation,action,note,done", " ", *lines])
    np.testing.assert_array_equal(read(text).transitions.rewards, np.arange(50_000))
    with pytest.raises(InputError, match="line 50002: 'reward' is 'o'"):
        read(text.replace("\n49999,", "\no,"))
