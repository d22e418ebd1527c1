# Fails in place of the tests that need TOOL.
message(FATAL_ERROR "These tests need ${TOOL}. Install what is missing and configure again, "
                    "or skip them with -DTENON_SKIP_MISSING=ON.")
