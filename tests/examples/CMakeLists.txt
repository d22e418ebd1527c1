tenon_add_test(examples.custom_op custom_op)
tenon_add_test(examples.debug_a_pass debug_a_pass)
set_tests_properties(examples.debug_a_pass PROPERTIES PASS_REGULAR_EXPRESSION "merge/norm: .*Reduced:.*report.html")

# One epoch passes 80% on Fashion-MNIST, and on the generated problem where that is not installed.
tenon_add_test(examples.mlp mlp --epochs 1)
tenon_add_test(examples.mlp_generated mlp --epochs 2 --generated)
set_tests_properties(examples.mlp examples.mlp_generated PROPERTIES
                     PASS_REGULAR_EXPRESSION "\ntest accuracy ([89][0-9]|100)\\.[0-9][0-9]%\n$")

function(tenon_add_example name expected)
  tenon_add_test(examples.${name} ${name} ${ARGN})
  set_tests_properties(examples.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

set(learned "test accuracy ([89][0-9]|100)\\.[0-9][0-9]%\n$")
set(below_three "validation loss [012]\\.")
tenon_add_example(cnn ${learned} --generated --epochs 1)
tenon_add_example(action_rnn ${learned} --epochs 3)
tenon_add_example(logistic "hours\n.*${learned}" ${CMAKE_CURRENT_SOURCE_DIR}/generated_exams.csv)
tenon_add_example(lstm ${below_three} --epochs 1 --text ${PROJECT_SOURCE_DIR}/src/optim)
tenon_add_example(transformer ${below_three} --epochs 1 --text ${PROJECT_SOURCE_DIR}/src/optim)
tenon_add_example(pinn "relative error 0\\.00" --steps 300)
tenon_add_example(hessian_free "Hessian-free  loss [0-9.]+e-0[3-9].*Adam" --steps 60)
tenon_add_example(spectrum "\ntrained: top eigenvalues [0-9., ]+; trace.*wrote" --generated --epochs 1)

tenon_add_test(examples.mlp_wrong_data mlp --data no-such-directory)
set_tests_properties(examples.mlp_wrong_data PROPERTIES PASS_REGULAR_EXPRESSION "^mlp: [^\n]*no-such-directory"
                                                        FAIL_REGULAR_EXPRESSION "accuracy")

tenon_add_test(examples.mlp_graph ${CMAKE_COMMAND} -DMLP=$<TARGET_FILE:mlp>
               -DEXPECTED=${CMAKE_CURRENT_SOURCE_DIR}/mlp_graph.txt -DACTUAL=${CMAKE_CURRENT_BINARY_DIR}/mlp_graph.txt
               -P ${CMAKE_CURRENT_SOURCE_DIR}/compare_graph.cmake)
