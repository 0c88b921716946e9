#pragma once

int run_training_tests(void);
int run_pytorch_tests(void);
int run_step_tests(void);
int run_index_tests(void);
int run_cost_tests(void);
int run_refusal_tests(void);
