import pytest

import seqloom
from seqloom.infra.places import Place
from seqloom.workflows.experiment import load_experiment

TEXT = """\
corpora:
  news: {train: {no: data/a.txt, en: "${CORPORA}/b.txt"}}
tasks:
  t: {objective: seq2seq, corpus: news, source: no, target: en, batch: {tokens: 99}}
train: {epochs: 3, learning_rate: 1e-3}
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("CORPORA", "/corpora")
    (tmp_path / "my run.yaml").write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    return tmp_path / "my run.yaml"


def test_paths_start_at_the_file_and_read_the_environment(file):
    experiment = load_experiment(file)
    assert experiment.corpora["news"].train == {
        "no": (Place.of(file.parent / "data/a.txt"),),
        "en": (Place("/corpora/b.txt"),),
    }
    assert (experiment.name, experiment.output) == ("my-run", Place.of(file.parent / "runs"))
    assert (experiment.tasks["t"].source, experiment.train.learning_rate) == (("no",), 0.001)


def test_an_override_replaces_a_budget_given_in_another_unit(file):
    experiment = load_experiment(file, ["train.updates=5", "tasks.t.batch.examples=8", "tasks.t.source=[no, en]"])
    assert (experiment.train.updates, experiment.train.epochs) == (5, None)
    assert (experiment.tasks["t"].batch.examples, experiment.tasks["t"].source) == (8, ("no", "en"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tasks.translate.alpah=1", "tasks.translate: unknown key 'alpah'. Did you mean 'alpha'"),
        ("trian.updates=1", "unknown key 'trian'. Did you mean 'train'"),
        ("tasks.translate.objective=seq2sec", "Did you mean 'seq2seq'"),
        ("tasks.translate.corpus=pears", "tasks.translate.corpus: unknown corpus 'pears'. Did you mean 'pairs'"),
        ("tasks.translate.encoder=englsh", "tasks.translate.encoder: unknown part"),
        ("tasks.translate.decoder=english", "is bidirectional"),
        ("tasks.translate.target=null", "tasks.translate.target: this key is required"),
        ("tasks.translate.width=64", "Set it under `parts`"),
        ("tasks.translate.alpha=0", "name another task in train.reference"),
        ("tasks.rebuild.alpha=-1", "tasks.rebuild.alpha: the value should be greater than or equal to 0"),
        ("tasks.rebuild.alpha=0.01", "earns no update"),
        ("tasks.rebuild.alpha=.nan", "tasks.rebuild.alpha"),
        ("parts.german.vocab=joint", "parts.german.vocab: unknown vocabulary"),
        ("parts.rebuilder={width: 4, embedding_table: german.embedding}", "share the table"),
        ("train={updates: 1, epochs: 2}", "updates and epochs are alternatives"),
        ("train.select=model.bleu", "train.select"),
        ("corpora.pairs.valid=2", "not a fraction"),
        ("name=../up", "cannot be a name"),
        ("output=${NOT_SET_ANYWHERE}", "output: the environment variable NOT_SET_ANYWHERE is not set"),
        ("parts.german={kind: transformer, bidirectional: true}", "is bidirectional"),
        ("parts.german={kind: transformer, width: 10}", "4 heads cannot share"),
        ("parts.german.kind=transfomer", "parts.german: unknown kind 'transfomer'. Did you mean 'transformer'"),
        ("tasks.model.pack=true", "would carry one row's state into the next"),
        ("tasks.model.vocab=other", "a part has one vocab for all the tasks that share it"),
        ("mix={policy: adaptive, order: random}", "draws by alphas that never change"),
        ("mix={policy: stages, stages: [{at: 0, alphas: {modle: 1}}]}", "Did you mean 'model'"),
        ("mix.temperature=2", "temperature is a key of policy temperature, and this is fixed"),
        ("train.halve_every=1", "need `decay: halving`"),
        ("train.updates", "is not KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(config, override, message):
    with pytest.raises(seqloom.ConfigError, match=message):
        load_experiment(config, [override])


def test_a_repeated_key_is_refused(file):
    file.write_text(TEXT + "train: {}\n")
    with pytest.raises(seqloom.ConfigError, match=r"my run\.yaml: line 6: the key 'train' is repeated"):
        load_experiment(file)


def test_budgets_in_every_unit(config):
    def planned(*overrides):
        return seqloom.plan(config, overrides)["tasks"]

    assert planned("train.epochs=2")["translate"]["examples"] == 300
    assert [task["updates"] for task in planned("train.total_updates=70").values()] == [40, 20, 10]
    assert sum(task["tokens"] for task in planned("train.tokens=20000").values()) == pytest.approx(20_000, rel=0.02)
    assert [task["updates"] for task in planned("train.reference=model", "tasks.translate.alpha=0").values()] == [
        0,
        48,
        24,
    ]


@pytest.mark.parametrize(
    "mix", ["{}", "{order: random}", "{policy: stages, stages: [{at: 1, alphas: {}, ramp: true}]}"]
)
def test_the_plan_of_a_billion_updates_says_what_it_estimates(config, mix):
    epoch = seqloom.plan(config, ["train.epochs=1"])
    planned = seqloom.plan(config, ["train.updates=1000000000", f"mix={mix}"])
    assert [task["updates"] for task in planned["tasks"].values()] == [10**9, 10**9 // 2, 10**9 // 4]
    assert planned["tasks"]["translate"]["tokens"] == round(epoch["tasks"]["translate"]["tokens"] * 10**9 / 22)
    assert (epoch["estimated"], "tokens" in planned["estimated"]) == ([], True)
    assert ("updates" in planned["estimated"]) == ("random" in mix)


def test_the_plan_counts_rows_that_a_task_drops_or_cuts(config):
    tasks = seqloom.plan(config, ["tasks.translate.max_tokens=5", "tasks.rebuild.max_tokens=5"])["tasks"]
    translate, rebuild = tasks["translate"]["rows"], tasks["rebuild"]["rows"]
    assert translate["read"] == 150 == translate["kept"] + translate["dropped"]["too_long"] == rebuild["kept"]
    assert rebuild["cut"] == translate["dropped"]["too_long"] > 0
