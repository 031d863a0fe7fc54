import html
import json
import re
import shlex

import pytest
import yaml
from kit import LABELS, merged, rewrite, rows_of, summary_of

from nlichain import run_study

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.undertrained
@pytest.mark.may_warn("labels follow row order")
def test_each_chain_is_compared_with_direct_trials_with_its_settings(study, tmp_path):
    # The target stage is too short to learn the task, and `second` has meaningless labels, so only `first` can help.
    search = {"trials": 9, "learning_rate": [0.0005]}
    training = {"max_epochs": 1, "intermediate": {"max_epochs": 6}}
    file = study(chains=[[], ["first"], ["second"]], search=search, training=training)
    labels = iter(sorted(LABELS * 16))
    rewrite(tmp_path / "second.jsonl", lambda pair: pair | {"label": next(labels)})
    summary = run_study(file, out := tmp_path / "out")
    gold = [row["label"] for row in rows_of(out / "predictions/test/labels.csv")]

    def accuracy(names):
        rows = [row for name in names for row in rows_of(out / f"predictions/test/{name}.csv")]
        predicted = [max(list(row)[1:], key=lambda label: float(row[label])) for row in rows]
        return sum(a == b for a, b in zip(predicted, gold * len(names), strict=True)) / len(predicted)

    first, second = summary["transfer"]
    assert (first["finding"], second["finding"], len(first["trials"]), first["prefix_seeds"]) == ("gain", "none", 3, 1)
    assert first["difference"] == pytest.approx(accuracy(first["trials"]) - accuracy(first["direct_trials"]))
    assert first["holm_p"] == pytest.approx(2 * first["p"])
    page = (out / "report.html").read_text()
    assert all(
        text in page for text in ("Did transfer help?", "Yes, first helped", "started from one run of the intermediate")
    )


def test_one_matching_trial_gives_no_answer_but_a_command_that_gives_one(study, cli, tmp_path):
    file = study(search={"trials": 3, "learning_rate": {"low": 0.001, "high": 0.005}})
    (row,) = run_study(file, tmp_path / "my out")["transfer"]
    assert (row["finding"], row["p"], len(row["trials"]), len(row["direct_trials"])) == ("unknown", None, 1, 1)
    advice = html.unescape((tmp_path / "my out/report.html").read_text()).split("To test whether")[1].split("</pre>")[0]
    changes = {key: yaml.safe_load(value) for key, value in re.findall(r"search\.(\w+)</code> to <code>(.*?)<", advice)}
    file.write_text(json.dumps(merged(json.loads(file.read_text()), {"search": changes})))
    assert cli(*shlex.split(advice.split("<pre>")[1])[1:])[0] == 0
    again = summary_of(tmp_path / "my out-2")
    assert (again["transfer"][0]["p"] is None, again["intermediate_stages_trained"]) == (False, 0)
