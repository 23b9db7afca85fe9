"""Files: extended xyz, uf3's JSON, LAMMPS's .uf3, and archives of tensors."""
