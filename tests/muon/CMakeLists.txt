test_program(muon_deal INTERNAL test_deal.c)
test_run(muon_deal COMMAND test_muon_deal LABELS cpu)

test_program(muon test_muon.c reference.c trial.c ../ops/blas_probe.c)
target_link_libraries(test_muon PRIVATE test_fixture)
exempt_from_sanitizers(reference.c)
test_on_backends(muon RANKS 1 3)
test_on_backends(muon RANKS 2 BACKENDS cuda)
