test_program(hosts test_hosts.c interfaces.c)
target_link_libraries(test_hosts PRIVATE test_passes)

test_script(hosts.cpu ../hosts/hybrid test_hosts cpu)
test_script(hosts_mlp.cpu ../hosts/mlp train_mlp cpu)
