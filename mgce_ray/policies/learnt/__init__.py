"""Playing the policies that `mgce learn` writes, which include the zoo."""
