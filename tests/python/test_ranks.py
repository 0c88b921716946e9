"""Three ranks under mpirun, in place of DistributedDataParallel."""

import pytest
from ranks import scenario

pytest.importorskip("mpi4py")

test_three_ranks = scenario.test(ranks=3)
