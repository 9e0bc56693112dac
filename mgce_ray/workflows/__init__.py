"""The steps that several public functions share, where playing, fitting and Ray meet."""
