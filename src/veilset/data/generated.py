"""Made-up data for the demos and the tutorial. No real person is behind any row or picture."""

import io

import numpy as np
import polars as pl
from PIL import Image, ImageDraw


def survey(rows: int = 2_000, seed: int = 0) -> pl.DataFrame:
    """The tutorial's survey on work and well-being. Hours, health and visits to a doctor give `disability` away."""
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 65, rows)
    education = rng.choice(3, rows, p=[0.3, 0.4, 0.3])
    is_disabled = rng.logistic(size=rows) < -1.2 + 0.01 * (age - 42)
    is_working = rng.logistic(size=rows) < 1.6 + 0.4 * education - 0.9 * is_disabled
    hours = np.clip(5 * np.rint(rng.normal(38 - 5 * is_disabled, 8) / 5), 10, 60)
    health = np.clip(np.rint(rng.normal(3.8 - 0.8 * is_disabled - 0.015 * (age - 42), 0.9)), 1, 5)
    doctor_visits = np.minimum(rng.poisson(np.exp(1.0 + 0.4 * is_disabled - 0.15 * health)), 8)
    satisfaction = np.clip(np.rint(rng.normal(3.6 + 0.6 * health + 0.8 * is_working + 0.3 * education, 1.6)), 0, 10)
    return pl.DataFrame(
        {
            "pid": 10_001 + np.arange(rows),
            "age": age,
            "region": rng.choice(["north", "east", "south", "west"], rows),
            "education": np.array(["basic", "secondary", "university"])[education],
            "works": np.where(is_working, "yes", "no"),
            "hours": np.where(is_working, hours, 0).astype(int),
            "health": health.astype(int),
            "doctor_visits": doctor_visits,
            "satisfaction": satisfaction.astype(int),
            "disability": np.where(is_disabled, "yes", "no"),
        }
    )


def loans(rows: int = 12_000, seed: int = 0) -> pl.DataFrame:
    """Whether a loan is `repaid` depends on a ratio and on a few columns. Job, hours and income give `sex` away."""
    rng = np.random.default_rng(seed)
    male = rng.random(rows) < 0.5
    jobs = np.array(["care", "teaching", "office", "sales", "engineering", "building"])
    job = np.clip(np.rint(rng.normal(1.6 + 1.8 * male, 1.2)), 0, 5).astype(int)
    hours = np.clip(np.rint(rng.normal(33 + 8 * male, 7)), 5, 70)
    income = np.round(np.exp(rng.normal(10.2 + 0.35 * male, 0.45)), -2)
    debt = np.round(np.exp(rng.normal(9.2, 0.7, rows)), -1)
    late = rng.poisson(0.7, rows)
    owner = rng.random(rows) < 0.4
    odds = 1.9 - 4 * np.minimum(debt / income, 1) - 0.8 * late + 0.04 * (hours - 37) + 0.25 * job + 0.7 * owner
    return pl.DataFrame(
        {
            "age": rng.integers(19, 70, rows),
            "job": jobs[job],
            "hours": hours.astype(int),
            "income": pl.Series(np.where(rng.random(rows) < 0.03, np.nan, income), nan_to_null=True),
            "debt": debt,
            "late_payments": late,
            "owns_home": owner,
            "customer_since": np.datetime64("2012-01-01") + rng.integers(0, 4000, rows),
            "sex": np.where(male, "male", "female"),
            "repaid": np.where(rng.logistic(size=rows) < odds, "yes", "no"),
        }
    )


def shapes(rows: int = 3_000, size: int = 32, seed: int = 0) -> pl.DataFrame:
    """Pictures of a `shape` (disc or cross) in a `colour` (red, green or blue), on a noisy ground."""
    rng = np.random.default_rng(seed)
    colours = np.array(["red", "green", "blue"])
    is_disc, colour = rng.random(rows) < 0.5, rng.integers(3, size=rows)
    images = []
    for disc, channel in zip(is_disc, colour, strict=True):
        image = Image.fromarray((rng.uniform(20, 70) + rng.uniform(0, 40, (size, size, 3))).astype(np.uint8))
        ink = rng.integers(40, 120, 3)
        ink[channel] = rng.integers(170, 256)
        (x, y), radius = rng.uniform(0.38, 0.62, 2) * size, rng.uniform(0.2, 0.34) * size
        draw, fill = ImageDraw.Draw(image), tuple(ink.tolist())
        if disc:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill)
        else:
            draw.rectangle((x - radius, y - radius / 4, x + radius, y + radius / 4), fill)
            draw.rectangle((x - radius / 4, y - radius, x + radius / 4, y + radius), fill)
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        images.append(buffer.getvalue())
    return pl.DataFrame({"image": images, "shape": np.where(is_disc, "disc", "cross"), "colour": colours[colour]})
