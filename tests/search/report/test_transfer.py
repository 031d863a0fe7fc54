import html
import json
import re
import shlex

import pytest
import yaml
from kit import merged, rows_of, summary_of

from nlichain import run_study

pytestmark = pytest.mark.usefixtures("here")


def test_each_chain_is_set_against_direct_trials_with_its_settings(study, seeded, encoder, tmp_path):
    search, longer = {"trials": 9, "learning_rate": [0.002]}, {"intermediate": {"max_epochs": 6}}
    file = study(encoders=[seeded(encoder)], chains=[[], ["first"], ["second"]], search=search, training=longer)
    found = run_study(file, out := tmp_path / "out")
    gold = [row["label"] for row in rows_of(out / "predictions/test/labels.csv")]

    def accuracy(names):
        rows = [row for name in names for row in rows_of(out / f"predictions/test/{name}.csv")]
        said = [max(list(row)[1:], key=lambda label: float(row[label])) for row in rows]
        return sum(a == b for a, b in zip(said, gold * len(names), strict=True)) / len(said)

    first, second = found["transfer"]
    assert (first["finding"], second["finding"], len(first["trials"]), first["prefix_seeds"]) == ("gain", "none", 3, 1)
    assert first["difference"] == pytest.approx(accuracy(first["trials"]) - accuracy(first["direct_trials"]))
    assert first["holm_p"] == pytest.approx(2 * first["p"])
    page = (out / "report.html").read_text()
    assert all(text in page for text in ("Did transfer help?", "Yes, first helped", "share one prefix seed"))


def test_one_matching_trial_gives_no_answer_but_a_command_that_gives_one(study, cli, tmp_path):
    file = study(search={"trials": 3, "learning_rate": {"low": 0.001, "high": 0.005}})
    (row,) = run_study(file, tmp_path / "my out")["transfer"]
    assert (row["finding"], row["p"], len(row["trials"]), len(row["direct_trials"])) == ("unknown", None, 1, 1)
    advice = html.unescape((tmp_path / "my out/report.html").read_text()).split("For an answer")[1].split("</pre>")[0]
    changes = {key: yaml.safe_load(value) for key, value in re.findall(r"search\.(\w+)</code> to <code>(.*?)<", advice)}
    file.write_text(json.dumps(merged(json.loads(file.read_text()), {"search": changes})))
    assert cli(*shlex.split(advice.split("<pre>")[1])[1:])[0] == 0
    again = summary_of(tmp_path / "my out-2")
    assert (again["transfer"][0]["p"] is None, again["intermediate_stages_trained"]) == (False, 0)
