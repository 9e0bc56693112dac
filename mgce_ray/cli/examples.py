"""What each command's help ends with."""

EXAMPLES = {
    "init": ["pursuit", "gymnasium:CartPole-v1 --out cartpole.yaml"],
    "check": ["study.yaml"],
    "run": ["pursuit --out runs/pursuit", "study.yaml --out runs/mine --precision 0.03 --verify"],
    "rollout": ["study.yaml --out runs/mine"],
    "replay": ["runs/mine --strategy ppo --scenario pole --episode worst --out worst.gif"],
    "learn": ["study.yaml"],
    "fit": [
        "scores.csv --tags tags.csv --out model",
        "runs.xlsx --strategy algo --scenario env --score reward --out m",
    ],
    "profile": ["model", "model --scores probes.csv"],
    "stats": ["runs/mine --format latex", "scores.csv --reference human.csv --out results", "model --against ppo"],
    "plan": ["model --budget 600 --out plan.csv", "model --probes 5"],
    "predict": ["model --trials trials.csv --out shifted.csv", "model --scores probes.csv"],
    "compare": ["runs/mine --out compared"],
    "report": ["runs/mine"],
    "figures": ["runs/mine --out figures"],
    "serve": ["runs/pursuit war=models/sc2 --port 8000"],
    "submit": ["--address http://127.0.0.1:8265 -- run study.yaml --out s3://bucket/run"],
    "convert": ["wide.csv --wide scenario --out scores.csv", "runs/mine --out rliable.npz"],
    "schema": [""],
    "battle simulate": ["battles --out battles.csv"],
    "battle fit": [
        "battles.csv --units units.csv --out war",
        "games.csv --army-a 'blue*Champ' --army-b 'red*Champ' --winner bResult --context Year --out league",
        "after_patch.csv --from war --units new_units.csv --out patched",
    ],
    "battle plan": ["war --units new_units.csv --count 200 --out plan.csv"],
    "battle predict": ['war --a "knight=10" --b "pikeman=30"', "war battles.csv --out chances.csv"],
    "battle explain": ["war --out why"],
    "battle counter": [
        'war --enemy "knight=10 archer=20" --budget 2500',
        "league --enemy Ahri,Zed --own Jinx --ban Lux --next-pick",
    ],
    "battle balance": ["war"],
    "battle compare": ["battles.csv --models massne,ensemble"],
    "battle fight": ['battles --a "knight=10" --b "pikeman=30"'],
}


def examples(command: str) -> str:
    """The backspace keeps the lines from being run together."""
    return "\n".join(["\b", "Examples:", *(f"  mgce {command} {rest}" for rest in EXAMPLES[command])])
