from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from tests.support.prepared import prepared
from veilset import ImageOptions, InputError
from veilset.data import generated
from veilset.data.labels.label import Label
from veilset.data.labels.roles import Roles
from veilset.methods.image.attacks import similarity
from veilset.methods.image.attacks.reconstruction import reconstruct
from veilset.methods.image.learn import adversarial, freeze, models
from veilset.methods.image.learn import plan as planning
from veilset.methods.image.learn.adversarial import job_of, train
from veilset.methods.image.networks import backbones
from veilset.methods.image.networks.training import Trainer, fabric_for, images_of, seeded
from veilset.methods.image.release import spectrum
from veilset.progress import NO_BARS, Progress
from veilset.settings import Settings
from veilset.store.onnx_model import Model

ROLES = Roles(("shape",), ("colour",))
WAVES = spectrum.lowest(16, 16, 15)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return prepared(generated.shapes(900, size=16), ROLES, tmp_path_factory.mktemp("pixels"), 16)


def job_for(data, folder, steps, encoder="small", size=16):
    plan = planning.make_plan(Settings(), ImageOptions(), encoder, size, None, data.targets, 100, [0.58])
    return job_of(data, replace(plan, steps=steps), folder / "training.ckpt")


def accuracy(sender, data):
    rows = data.split.audit
    with torch.no_grad():
        return ((sender.encoder(images_of(data.pixels)(rows))[:, 0] > 0).numpy() == data.targets[0].codes[rows]).mean()


class Killed(Progress):
    def track(self, items, stage, total=None):
        for step, item in enumerate(items):
            if step == 10:
                raise KeyboardInterrupt
            yield item


def test_training_resumes_to_the_very_same_encoder(data, tmp_path, heard, monkeypatch):
    whole = train(job_for(data, tmp_path / "whole", 130), fabric_for("cpu"), NO_BARS)
    job = job_for(data, tmp_path, 130)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(adversarial, "CHECKPOINT_SECONDS", 0)
        train(job, fabric_for("cpu"), Killed())
    assert replace(job, content=b"other images").saved() is None
    resumed = train(job, fabric_for("cpu"), heard)
    assert "at step 10 of 130" in heard.text
    assert all(
        torch.equal(a, b) for a, b in zip(whole.state_dict().values(), resumed.state_dict().values(), strict=True)
    )
    assert accuracy(resumed, data) > 0.9


@pytest.mark.slow
def test_two_cpu_processes_learn_together(data, tmp_path):
    assert accuracy(train(job_for(data, tmp_path, 100), fabric_for("cpu", 2), NO_BARS), data) > 0.85


@pytest.mark.parametrize(("value", "message"), [(float("nan"), "not a number"), (0.0, "collapsed")])
def test_a_nan_loss_or_a_collapsed_code_stops_training(data, tmp_path, monkeypatch, value, message):
    monkeypatch.setattr(models.Encoder, "forward", lambda self, images: self.out.bias.expand(len(images), -1) * value)
    with pytest.raises(InputError, match=message):
        train(job_for(data, tmp_path, 400), fabric_for("cpu"), NO_BARS)
    assert not list(tmp_path.iterdir())


def test_the_adversary_removes_a_leak_that_the_task_would_keep(data, tmp_path):
    """Here the target is the colour two times in three, so a plain classifier would give the colour away."""
    job = job_for(data, tmp_path, 200)
    colour = replace(job.sensitive[0], groups=("other", "blue"), codes=(job.sensitive[0].codes == 0).astype(int))
    mixed = replace(job.targets[0], codes=job.targets[0].codes | colour.codes)

    def gap(aim):
        one = replace(
            job,
            plan=replace(job.plan, aims=(aim,), counts=(1,), waves=job.plan.waves[:1]),
            targets=[mixed],
            sensitive=[colour],
        )
        sent = train(one, fabric_for("cpu"), NO_BARS).encoder(images_of(data.pixels)(job.rows))[:, 0].sigmoid()
        return sent[colour.codes == 1].mean() - sent[colour.codes == 0].mean()

    assert gap(0.55) < gap(1.0) / 2


@pytest.mark.parametrize(("groups", "shift", "is_over"), [(7, 0.0, False), (7, 1.0, True), (100, 0.0, False)])
def test_the_adversary_follows_one_exposed_group_that_the_mean_hides(data, tmp_path, groups, shift, is_over):
    label = Label("group", tuple(map(str, range(groups))), np.arange(models.MEMORY) % groups)
    adversary = models.Adversary(replace(job_for(data, tmp_path, 1).plan, counts=(1,), limit=0.6), [label])
    guesses = torch.randn(models.MEMORY, 1, groups, generator=torch.Generator().manual_seed(0))
    guesses[label.codes == 0, 0, 0] += shift
    adversary.guesses, adversary.truth = guesses, adversary.heads.truth
    assert bool(adversary.violation() > 0) == is_over
    adversary.limit = 1
    assert adversary.violation() < 0


def test_a_longer_training_of_the_papers_method_continues_a_shorter_one(data, tmp_path, heard):
    plan = planning.make_plan(Settings(method="paper"), ImageOptions(), "unet", 16, WAVES, data.targets, 100, [1])
    for steps in (2, 3):
        train(job_of(data, replace(plan, steps=steps), tmp_path / "training.ckpt"), fabric_for("cpu"), heard)
    assert "at step 2 of 3" in heard.text


@pytest.mark.parametrize(
    "encoder", ["small", *(pytest.param(name, marks=pytest.mark.slow) for name in ("unet", "mobilenetv3_small_100"))]
)
def test_the_onnx_client_gives_the_training_encoders_codes(data, tmp_path, monkeypatch, encoder):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False}))
    sender = train(job_for(data, tmp_path, 25 if encoder == "unet" else 90, encoder), fabric_for("cpu"), NO_BARS)
    network, squares = (
        freeze.FromPixels(freeze.Codes(sender.encoder, 3, 6)),
        torch.from_numpy(data.pixels[np.arange(200)]),
    )
    expected = network(squares).numpy()
    content = freeze.exported(network, squares[:2], ("pixels", "codes"))
    codes = Model(content, "client")(squares.numpy())
    assert len(np.unique(expected)) > 2
    assert (codes == expected).mean() > 0.995  # a value may lie on the edge between two levels
    assert np.abs(codes.astype(int) - expected).max() <= 1
    assert b".py" not in content[:5000] + content[-5000:]


def test_a_radius_that_keeps_only_the_mean_colour_is_warned_of(heard):
    assert len(planning.waves_of(Settings(method="paper"), ImageOptions(), 64, heard)) == 27
    assert not heard.text
    assert len(planning.waves_of(Settings(method="paper"), ImageOptions(radius=0.01), 64, heard)) == 3
    assert "only the mean colour" in heard.text


@pytest.mark.parametrize("size", [16, 20, 32, 33])
def test_the_trimmed_resnet_computes_what_the_whole_one_does(size):
    with seeded(0):
        whole = timm.create_model("resnet18", num_classes=3, zero_init_last=False)
    with seeded(0):
        trimmed, images = backbones.resnet18(3, size), torch.rand(8, 3, size, size)
    for name, weight in trimmed.named_parameters():
        if name.endswith("bn2.weight"):
            torch.nn.init.ones_(weight)  # they start at zero, which would hide most layers
    torch.testing.assert_close(trimmed(images), whole(images), atol=1e-3, rtol=1e-3)
    assert (sum(map(torch.numel, trimmed.parameters())) < 5e6) == (size <= 32)


def test_freezing_the_defaults_front_changes_no_output_and_only_the_rest_learns(monkeypatch):
    model = timm.create_model("resnet18", num_classes=0, zero_init_last=False)
    model(torch.rand(8, 3, 32, 32))  # so that batch normalisation has something to fold
    monkeypatch.setattr(backbones, "published", lambda *_: deepcopy(model))
    whole, frozen = (make(backbones.DEFAULT, 32) for make in (backbones.backbone, backbones.for_photos))
    images = torch.rand(4, 3, 32, 32)
    torch.testing.assert_close(frozen.eval()(images), whole.eval()(images), atol=1e-4, rtol=1e-4)
    assert all(weights.requires_grad for weights in whole.parameters())
    frozen.train()(images).square().sum().backward()
    still = {name.rsplit(".", 1)[0] for name, weights in frozen.body.named_parameters() if weights.grad is None}
    assert still == {"conv1", *(f"layer1.{block}.conv{layer}" for block in (0, 1) for layer in (1, 2))}


def test_a_photo_and_its_mirror_image_get_the_same_code(data, tmp_path):
    encoder, images = job_for(data, tmp_path, 1).networks()[0].encoder.eval(), torch.rand(3, 3, 16, 16)
    torch.testing.assert_close(encoder(images), encoder(images.flip(3)))
    torch.testing.assert_close(encoder(images)[1:2], encoder(images[1:2]))
    assert not torch.equal(encoder(images), encoder(images.flip(2)))


def test_an_unknown_encoder_is_refused_with_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        planning.encoder_of(Settings(), ImageOptions(encoder="resnet-18"))


@pytest.mark.slow
def test_the_reconstruction_attack_succeeds_where_the_release_holds_the_image(data):
    with seeded(0):
        rebuilt = reconstruct(
            images_of(data.pixels),
            lambda rows: 1 - images_of(data.pixels)(rows),
            None,
            data.split,
            Trainer(fabric_for("cpu"), 0, NO_BARS),
            5000,
        )
    psnr = rebuilt.record.metrics["PSNR"]
    assert psnr.attack > psnr.mean_image + 5


def test_metrics_are_computed_or_say_why_not():
    originals = torch.rand(2, 3, 176, 176, generator=torch.Generator().manual_seed(0)) * 0.8
    large = similarity.compare(originals + 0.1, originals[0] * 0, originals)
    assert [large[name].attack for name in ("MSE", "L1", "PSNR")] == pytest.approx([0.01, 0.1, 20], rel=1e-3)
    assert large["MS-SSIM"].attack > 0.9 > large["MS-SSIM"].mean_image
    assert (large["LPIPS"].attack, "could not be loaded" in large["LPIPS"].reason) == (None, True)
    small = originals[:, :, :64, :64]
    assert "176 px" in similarity.compare(small, small[0], small)["MS-SSIM"].reason


def test_lpips_runs_once_its_backbone_is_there(monkeypatch, no_lpips_download):
    import torchvision

    weights = torchvision.models.squeezenet1_1().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: weights)
    monkeypatch.setattr(similarity, "load_lpips", no_lpips_download)
    originals = torch.rand(2, 3, 32, 32)
    lpips = similarity.compare(originals, torch.zeros(3, 32, 32), originals)["LPIPS"]
    assert lpips.attack == 0 < lpips.mean_image
