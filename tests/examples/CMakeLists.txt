# Runs the example `program`, which must succeed and print what matches `expected`.
function(tenon_add_example name program expected)
  tenon_add_output_test(examples.${name} ON_SUCCESS "${expected}" COMMAND $<TARGET_FILE:${program}> ${ARGN})
endfunction()

tenon_add_test(examples.custom_op custom_op)
tenon_add_example(debug_a_pass debug_a_pass "merge/norm: .*Reduced:.*report.html")

set(learned "test accuracy ([89][0-9]|100)\\.[0-9][0-9]%\n$")
set(below_three "validation loss [012]\\.")
# One epoch passes 80% on Fashion-MNIST, and on the generated problem where that is not installed.
tenon_add_example(mlp mlp "\n${learned}" --epochs 1)
tenon_add_example(mlp_generated mlp "\n${learned}" --epochs 2 --generated)
if(TARGET data_parallel)
  # The last batch has 112 examples, which three ranks cannot share evenly.
  tenon_add_test(examples.data_parallel ${CMAKE_CURRENT_SOURCE_DIR}/same_as_mlp $<TARGET_FILE:mlp>
                 ${PROJECT_SOURCE_DIR}/tools/local-ranks 3 $<TARGET_FILE:data_parallel>)
endif()
tenon_add_example(cnn cnn "${learned}" --generated --epochs 1)
if(TARGET finetune)
  tenon_add_example(finetune finetune "${learned}" --generated --epochs 6)
endif()
tenon_add_example(resnet resnet "120 images in 3 classes.*${learned}" --size 32 --epochs 10)
tenon_add_example(action_rnn action_rnn "${learned}" --epochs 3)
tenon_add_example(logistic logistic "hours\n.*${learned}" ${CMAKE_CURRENT_SOURCE_DIR}/generated_exams.csv)
string(CONCAT guests "label is Survived.*left out GuestId.*left out Name.*encoded Deck one-hot.*"
       "filled 9 missing values of Age.*encoded Joined as seconds.*Deck = upper.*${learned}")
tenon_add_example(logistic_text logistic "${guests}" ${CMAKE_CURRENT_SOURCE_DIR}/generated_guests.csv)
tenon_add_example(logistic_headerless logistic "label is column 1.*class oak.*${learned}"
                  ${CMAKE_CURRENT_SOURCE_DIR}/generated_trees.data)
tenon_add_output_test(examples.logistic_advice ON_FAILURE "the option --missing-marks" NEVER "`"
                      COMMAND $<TARGET_FILE:logistic> --no-header ${CMAKE_CURRENT_SOURCE_DIR}/generated_exams.csv)
tenon_add_example(logistic_named_characters logistic "${learned}" --delimiter comma --decimal point
                  ${CMAKE_CURRENT_SOURCE_DIR}/generated_exams.csv)
tenon_add_example(lstm lstm "${below_three}" --epochs 1 --text ${PROJECT_SOURCE_DIR}/optim)
tenon_add_example(transformer transformer "${below_three}" --epochs 1 --text ${PROJECT_SOURCE_DIR}/optim)
if(TARGET lora)
  tenon_add_example(lora lora "validation loss (5\\.9|6\\.)[0-9]+ before, 5\\.[0-7][0-9]+ after\nwrote the adapters"
                    ${CMAKE_CURRENT_SOURCE_DIR}/tiny_gpt2 --text ${PROJECT_SOURCE_DIR}/optim --rate 0.02)
  find_package(Pcre2 REQUIRED)
  tenon_add_googletest(gpt2_tests gpt2_reference.cpp)
  target_link_libraries(gpt2_tests PRIVATE test_support Pcre2::Pcre2)
else()
  tenon_add_missing_test(examples.lora PCRE2)
endif()
tenon_add_example(pinn pinn "relative error 0\\.00" --steps 300)
tenon_add_example(hessian_free hessian_free "Hessian-free  loss [0-9.]+e-0[3-9].*Adam" --steps 60)
tenon_add_example(spectrum spectrum "\ntrained: top eigenvalues [0-9., ]+; trace.*wrote" --generated --epochs 1)
if(TARGET optimal_control)
  # The cycloid's time is pi / sqrt(9.81).
  tenon_add_example(optimal_control optimal_control "least time 1\\.00303 s")
else()
  tenon_add_missing_test(examples.optimal_control Ipopt)
endif()
tenon_add_example(eight_schools eight_schools "\nmu +4\\.[2-6][0-9] +3\\.[1-4].*\ntau +3\\.[4-7][0-9] +3\\.[0-4].*accepted 9")
if(TARGET newton)
  tenon_add_example(newton newton "\nstep [2-6]: angles 0\\.[89][0-9]+ 1\\.[01][0-9]+, distance [-+.e0-9]+\n$")
endif()

tenon_add_output_test(examples.mlp_wrong_data ON_FAILURE "^mlp: [^\n]*no-such-directory" NEVER "accuracy"
                      COMMAND $<TARGET_FILE:mlp> --data no-such-directory)

tenon_add_test(examples.mlp_graph ${CMAKE_COMMAND} -DMLP=$<TARGET_FILE:mlp>
               -DEXPECTED=${CMAKE_CURRENT_SOURCE_DIR}/mlp_graph.txt -DACTUAL=${CMAKE_CURRENT_BINARY_DIR}/mlp_graph.txt
               -P ${CMAKE_CURRENT_SOURCE_DIR}/compare_graph.cmake)
