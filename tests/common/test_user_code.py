from mgce_ray.common.user_code import module_files, named_files


def test_a_module_depends_on_what_it_imports_registers_and_loads_but_not_on_its_log(tmp_path):
    (tmp_path / "mine.py").write_text(
        'import helper\nregister(entry_point="envs:E")\nload("ppo")\nopen("calls.txt", "a")'
    )
    for name in ("helper.py", "envs.py", "ppo.zip", "calls.txt", "unrelated.py"):
        (tmp_path / name).touch()
    assert {file.name for file in module_files("mine", str(tmp_path))} == {"mine.py", "helper.py"}
    assert {file.name for file in module_files("mine", str(tmp_path), mentioned=True)} == {
        "mine.py",
        "helper.py",
        "envs.py",
        "ppo.zip",
    }
    assert named_files([{"level": ["calls.txt"]}], str(tmp_path), any_suffix=True) == {tmp_path / "calls.txt"}
