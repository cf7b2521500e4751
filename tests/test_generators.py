"""Learned generators and `canc generate`."""

import itertools
import json
from dataclasses import replace

import can
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import chisquare, pearsonr
from sklearn.metrics.pairwise import cosine_similarity

import canc
from canc.generation.bits import BitReader, decode
from canc.generation.learning import Model
from canc.generation.rbm import Machine, sample_stack, train_stack
from canc.language.arguments import Quantity
from canc.operators.encoders import Bits
from canc.operators.generators import Rbm, Vae
from canc.progress import quiet
from canc.traffic.arbitration import frame_bits
from canc.traffic.capture import Capture, Share, fingerprints
from canc.traffic.simulator import simulate
from canc.train.augmentation import Augmenter
from canc_runtime import read_log, write_log
from canc_runtime.errors import ModelError
from canc_runtime.frames import EXTENDED, REMOTE, Frames

RULES = "detector rules = profile()\n"
SPOOFED = 0x2A5


def states(units):
    return np.array(list(itertools.product((0, 1), repeat=units)), np.float32)


def state_numbers(bits):
    return bits.astype(int) @ (1 << np.arange(bits.shape[1]))[::-1]


def negative_energies(machine):
    """Of every visible state with every hidden state, straight from the definition."""
    visible, hidden = map(states, machine.weights.shape)
    biases = (visible @ machine.visible_bias)[:, None] + hidden @ machine.hidden_bias
    return (visible @ machine.weights @ hidden.T + biases).astype(np.float64)


def log_likelihoods(machine):
    energies = negative_energies(machine)
    return logsumexp(energies, axis=1) - logsumexp(energies)


def random_machine(visible, hidden, seed):
    random = np.random.default_rng(seed)
    return Machine(*(random.standard_normal(shape, np.float32) * 0.8 for shape in ((visible, hidden), visible, hidden)))


def two_modes(count, seed=0):
    random = np.random.default_rng(seed)
    modes = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]], np.uint8)
    return modes[(random.random(count) < 0.3).astype(int)] ^ (random.random((count, 6)) < 0.05)


def test_the_free_energy_of_each_layer_matches_enumeration():
    machine = random_machine(5, 3, seed=0)
    visible, hidden = states(5), states(3)
    of_visible = visible @ machine.visible_bias + np.logaddexp(0, machine.hidden_logits(visible)).sum(axis=1)
    of_hidden = hidden @ machine.hidden_bias + np.logaddexp(0, machine.visible_logits(hidden)).sum(axis=1)
    np.testing.assert_allclose(of_visible, logsumexp(negative_energies(machine), axis=1), atol=1e-5)
    np.testing.assert_allclose(of_hidden, logsumexp(negative_energies(machine), axis=0), atol=1e-5)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("starts", [None, np.ones((1, 5), np.uint8)], ids=["random", "data"])
def test_samples_follow_the_exact_distribution(stacked, starts):
    stack = [random_machine(5, 3, seed=1), random_machine(3, 2, seed=2)][: 1 + stacked]
    exact = np.exp(log_likelihoods(stack[-1]))
    if stacked:
        energies = negative_energies(stack[0])
        exact = np.exp(energies - logsumexp(energies, axis=0)) @ exact
    samples = sample_stack(stack, 50_000, 20, np.random.default_rng(0), starts)
    assert chisquare(np.bincount(state_numbers(samples), minlength=32), exact * len(samples)).pvalue > 0.001


def test_training_raises_the_exact_likelihood_close_to_the_best_possible():
    rows, unseen = two_modes(4000), state_numbers(two_modes(20_000, seed=1))
    likelihoods = []
    for epochs in (1, 3, 30):
        (machine,) = train_stack(rows, Rbm(hidden=[3], epochs=epochs), np.random.default_rng(0), quiet)
        likelihoods.append(log_likelihoods(machine)[unseen].mean())
    best_possible = np.log(np.bincount(unseen)[unseen] / len(unseen)).mean()
    assert likelihoods[0] < likelihoods[1] < likelihoods[2] < best_possible
    assert likelihoods[2] > best_possible - 0.15


def test_a_vae_learns_both_modes_in_their_shares():
    rows, random, vae = two_modes(4000), np.random.default_rng(0), Vae(hidden=[16], code=2)
    samples = vae.sample(Model(rows, vae.train(rows, random, quiet)), 20_000, random)
    made, independent, real = (
        np.bincount(state_numbers(bits), minlength=64) / len(bits)
        for bits in (samples, random.permuted(rows, axis=0), rows)
    )
    assert np.abs(made - real).sum() < np.abs(independent - real).sum() / 4


def test_training_stops_early_and_reports_divergence():
    messages, random = [], np.random.default_rng(0)
    train_stack(two_modes(4000), Rbm(hidden=[3], epochs=10_000), random, messages.append)
    assert "epoch 1 of 10000, held-out reconstruction error" in messages[0]
    assert len(messages) < 30
    for settings in (Rbm(hidden=[3], learning_rate=1e5), Vae(hidden=[16], code=2, learning_rate=100.0)):
        with pytest.raises(ModelError, match=r"diverged in epoch \d+: .*lower `learning_rate`"):
            settings.train(random.integers(2, size=(500, 6), dtype=np.uint8), random, quiet)


def random_frames(random, count=400):
    flags = random.choice([0, 0, EXTENDED, REMOTE], count)
    length = random.choice([0, 1, 5, 8, 8, 8], count)
    data = random.integers(256, size=(count, 8)) * (np.arange(8) < np.where(flags == REMOTE, 0, length)[:, None])
    base = random.permutation(1 << 11)[:count]
    ids = np.where(flags == EXTENDED, base << 18 | random.integers(1 << 18, size=count), base)
    return Frames.of(np.cumsum(random.integers(1 << 16, size=count) * 10), ids, data, length=length, flags=flags)


@pytest.mark.parametrize(("id_bits", "names"), [(16, ["gap", "id", "payload"]), (29, ["payload", "gap", "id"])])
def test_decoding_undoes_the_devices_encoding_and_any_bits_give_valid_frames(id_bits, names):
    encoder = Bits(names=names, id_bits=id_bits, gap_unit=Quantity(10, "us"))
    reader = BitReader(encoder, ("can0",))
    for seed in range(20):
        random = np.random.default_rng(seed)
        frames = random_frames(random)
        bits = reader.read([(frames, ~frames.is_attack)]).astype(bool)
        decoded = decode(encoder, bits, replace(frames, data=np.zeros_like(frames.data)), random)
        for column in ("id", "flags", "length", "data"):
            np.testing.assert_array_equal(getattr(decoded.frames, column), getattr(frames, column))
        np.testing.assert_array_equal(decoded.gaps_us[1:], np.diff(frames.time_us))

        wild = decode(encoder, random.random(bits.shape) < 0.5, frames, random).frames
        assert (wild.id < np.where(wild.flags & EXTENDED, 1 << 29, 1 << 11)).all()
        assert all(not wild.data[row, len(wild.payload(row)) :].any() for row in range(len(wild)))


@pytest.fixture(scope="module")
def drive():
    """10 s in which SPOOFED is sent 300 us behind every tenth frame that leaves room. Its payload changes at 8 s."""
    normal = simulate(10, seed=3)
    normal = replace(normal, time_us=normal.time_us - normal.time_us[0])
    times = normal.time_us[:-1][np.diff(normal.time_us) > 700][::10] + 300
    times = times[times > 3e6]
    data = np.where(times[:, None] < 7.9e6, [0xF0, 0xF0, 0x0F, 0, 0, 0, 0, 0], [0, 0, 0, 0xFF, 0xFF, 0, 0, 0])
    data[:, 7] = np.random.default_rng(0).integers(256, size=len(times))
    attack = Frames.of(times, SPOOFED, data, label=1, classes=("normal", "spoof"), buses=normal.buses)
    return Frames.concatenate([normal, attack]).sorted_by_time()


@pytest.fixture
def spec_of(drive, tmp_path, write_spec):
    write_log(drive, tmp_path / "drive.csv")

    def spec(generator="bits([gap, id, payload]) |> rbm(hidden = 32, frames = 500)", rest=RULES):
        return write_spec(f'data {{ train = "drive.csv" }}\ngenerator fake = {generator}\n{rest}')

    return spec


def test_the_papers_machines_have_3200_and_152_parameters(spec_of, drive):
    spec = canc.check(spec_of(rest="generator dos = bits(gap) |> rbm(hidden = 8, classes = spoof)\n" + RULES))
    augmenter = Augmenter([Capture("drive", drive)], 0, quiet, reuse=True)
    models = (augmenter.fitted(spec.declared[name]).models["spoof"] for name in ("fake", "dos"))
    assert [sum(array.size for layer in model.parameters for array in layer) for model in models] == [3200, 152]


@pytest.mark.parametrize("names", ["[gap, id, payload]", "gap", "[id, payload]"])
def test_frames_sit_in_unmoved_normal_traffic_at_their_gaps_and_the_real_pace(spec_of, drive, names):
    pipeline = canc.check(spec_of(f"bits({names}) |> rbm(frames = 500)")).declared["fake"]
    captures = Augmenter([Capture("drive", drive)], 0, quiet, reuse=True).generate([pipeline], 0)
    gaps, intervals = [], []
    for frames in (capture.frames for capture in captures):
        normal, added = frames[~frames.is_attack], frames[frames.is_attack]
        np.testing.assert_array_equal(fingerprints(normal), fingerprints(drive[: len(normal)]))
        assert (np.diff(frames.time_us) >= 0.99 * 2 * frame_bits(frames)[1:]).all()  # 500 kbit/s
        assert (added.id == SPOOFED).all()
        gaps += np.diff(frames.time_us)[frames.is_attack[1:]].tolist()
        intervals += np.diff(added.time_us).tolist()
    assert len(gaps) == 500
    assert np.mean(intervals) == pytest.approx(np.diff(drive.time_us[drive.is_attack]).mean(), rel=0.15)
    assert (np.mean(np.equal(gaps, 300)) > 0.95) == ("gap" in names)


def test_nothing_is_learned_from_validation_data(spec_of):
    generated = canc.generate(spec_of(), "fake")
    payloads = generated.frames.data[generated.frames.is_attack]
    assert (payloads[:, 0] == 0xF0).mean() > 0.9
    assert (payloads[:, 3] == 0xFF).mean() < 0.05
    assert generated.classes["spoof"].real.copies < 0.1


def test_a_random_split_hides_the_other_sides_frames_and_is_kept(spec_of, drive):
    pipeline = canc.check(spec_of()).declared["fake"]
    share = Share(0, 0.6, seed=1)
    # Each attack frame gets a mark that says which side the marked frame is on, if some mark does.
    marked = [replace(drive, data=drive.data.copy()) for _ in range(2)]
    for mark, frames in enumerate(marked):
        frames.data[drive.is_attack, 5] = 0xFF * mark
    hidden = ~share.holds(marked[1]) & drive.is_attack
    frames = Frames.concatenate([marked[1][hidden], marked[0][~hidden & (share.holds(marked[0]) | ~drive.is_attack)]])
    captures = Augmenter([Capture("drive", frames.sorted_by_time(), share=share)], 0, quiet, True).generate(
        [pipeline], 0
    )
    assert hidden.sum() > 50
    assert {capture.share for capture in captures} == {share}
    assert not any(capture.frames.data[capture.frames.is_attack, 5].any() for capture in captures)
    counted = sum((capture.counted & capture.frames.is_attack).sum() for capture in captures)
    assert counted == pytest.approx(500, rel=0.1)


def test_a_build_fits_only_the_generators_that_it_needs_once_and_keeps_them_out_of_validation(spec_of):
    rest = "generator idle = bits(gap) |> vae()\n" + "".join(
        f"detector {name} = fields([id, payload]) |> forest(2, augment = fake)\n" for name in "ab"
    )
    spec, messages = spec_of(rest=rest), []
    trained = canc.build_until("train", spec, progress=messages.append, cache=False)
    assert [message.split(" from")[0] for message in messages if "learning spoof" in message] == [
        "fake: learning spoof"
    ]
    assert trained.attacked == []
    canc.generate(spec, "fake", progress=messages.append)
    assert "fake: spoof is unchanged, taken from the cache" in messages


@pytest.mark.parametrize("ending", ["log", "blf"])
def test_python_can_reads_the_log_and_the_labels_lie_beside_it(command, spec_of, tmp_path, ending):
    log = tmp_path / f"fake.{ending}"
    finished = command("generate", spec_of(), "fake", "-o", log, "--quiet")
    labelled = read_log(f"{log}.labels.csv")
    with can.LogReader(log) as reader:
        messages = list(reader)
    assert [(message.arbitration_id, bytes(message.data)) for message in messages] == [
        (labelled.id[row], labelled.payload(row)) for row in range(len(labelled))
    ]
    times = np.array([message.timestamp for message in messages])
    np.testing.assert_allclose(times - times[0], labelled.time_us / 1e6, atol=2e-6)
    assert labelled.classes == ("normal", "spoof")
    assert labelled.is_attack.sum() == 500
    assert f"with labels to {log}.labels.csv" in finished.out


def test_the_report_matches_other_libraries_over_all_pairs(command, spec_of, drive, tmp_path):
    log = tmp_path / "fake.csv"
    report = json.loads(command("generate", spec_of(), "fake", "-o", log, "--json").out)["classes"]["spoof"]

    def attack_bits(frames):
        gaps, ids = np.diff(frames.time_us, prepend=frames.time_us[0]), frames.id
        words = np.stack([gaps, ids], axis=1).astype(">u2").view(np.uint8)
        return np.unpackbits(np.hstack([words, frames.data])[frames.is_attack], axis=1).astype(float)

    whole = Capture("drive", drive)
    made, trained, held_out = map(attack_bits, (read_log(log), whole.part(0, 0.8).frames, whole.part(0.8, 1).frames))
    known = {row[16:].tobytes() for row in trained}
    for side, frames, others in (("generated", made, held_out), ("real", held_out, trained)):
        distances = np.abs(frames[:, None] - frames).sum(axis=2)
        assert report[side] == pytest.approx(
            {
                "frames": len(frames),
                "cosine": cosine_similarity(frames, others).mean(),
                "pearson": pearsonr(frames[:, None], others[None], axis=2).statistic.mean(),
                "diversity": distances[np.triu_indices(len(frames), 1)].mean(),
                "copies": np.mean([row[16:].tobytes() in known for row in frames]),
            },
            abs=1e-5,
        )
    assert 0 < report["generated"]["copies"] < 1


def test_the_seed_decides_the_traffic(spec_of):
    spec = spec_of()
    first, again, other = (fingerprints(canc.generate(spec, "fake", seed=seed).frames).tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_attack_free_data_needs_learn_from(command, write_spec):
    spec = write_spec(
        "data { train = simulate(30 s) }\ngenerator attacks = inject(flood, duration = 500 ms)\n"
        "generator bare = bits(gap) |> rbm(8)\n"
        "generator taught = bits(gap) |> rbm([8, 4], learn_from = attacks, frames = 300, epochs = 3)\n" + RULES
    )
    assert "no labelled attack to learn from" in command("generate", spec, "bare", status=2).err
    taught, injected = (canc.generate(spec, name) for name in ("taught", "attacks"))
    assert taught.classes["flood"].generated.frames == pytest.approx(300, abs=5)
    assert taught.classes["flood"].generated.cosine > 0
    assert injected.classes["flood"].generated.frames == injected.frames.is_attack.sum() > 0
    assert injected.classes["flood"].generated.cosine is None
    table, key = str(injected).split("\n\n")
    assert [line.split()[0] for line in table.splitlines()] == ["Frames", "flood"]
    assert "Cosine" not in table
    assert "no labelled attack" in key
    assert "Cosine" in str(taught)


@pytest.mark.parametrize(
    ("generator", "arguments", "message"),
    [
        ("inject(flood)", ["fkae"], "no generator called `fkae`; did you mean `fake`"),
        ("inject(flood)", ["fake", "-o", "out.xyz"], "cannot tell which format"),
        ("inject(flood)", ["fake", "-o", "drive.csv"], "is also an input"),
        ("inject(flood)", ["fake", "--against", "test"], "has no `test`"),
        ("inject(flood)", ["fake", "--seed", "-1"], "a seed is from 0"),
        ("inject(suppress)", ["fake"], "added no attack frames"),
        ("bits(gap) |> rbm(classes = flood)", ["fake"], "needs 10 frames of `flood`"),
        ("fields([id, payload]) |> rbm()", ["fake"], "must come straight after `bits`"),
        ("fields(id) |> minmax() |> vae()", ["fake"], "must come straight after `bits`"),
        ("bits(id) |> rbm()\ngenerator b = bits(id) |> rbm(learn_from = fake)", ["b"], "`fake` is itself learned"),
    ],
)
def test_mistakes_are_named(command, spec_of, tmp_path, monkeypatch, generator, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in command("generate", spec_of(generator), *arguments, status=2).err


def test_tables_have_no_frames_to_generate(command, write_spec, tmp_path):
    (tmp_path / "rows.csv").write_text("size,label\n1,a\n2,b\n")
    spec = write_spec(
        'data { train = table("rows.csv", label = "label") }\ngenerator fake = inject(flood)\n'
        "detector trees = columns() |> forest()"
    )
    assert "generators make CAN frames" in command("generate", spec, "fake", status=2).err


def test_fidelity_on_roads_spoofed_frames_is_above_the_papers(shared, write_spec):
    road = shared / "vehicles" / "road"
    spec = write_spec(
        f'data {{ train = "{road}/train/correlated*", test = "{road}/test/correlated_signal_3.csv.gz" }}\n'
        "generator fake = bits([gap, id, payload]) |> rbm(hidden = 32, frames = 2000)\n" + RULES
    )
    generated = canc.generate(spec, "fake", against="test").classes["spoof"].generated
    assert generated.cosine > 0.8932
    assert generated.pearson > 0.8411
