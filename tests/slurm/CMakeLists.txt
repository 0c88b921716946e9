test_script(slurm.cpu ../slurm/jobs train_mlp cpu)
set_tests_properties(slurm.cpu PROPERTIES LABELS slurm)
