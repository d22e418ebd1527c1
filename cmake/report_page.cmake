# Joins the report's page, style and script into one string literal, for src/debug/report.cpp.
function(tenon_embed_report_page destination)
  set(folder ${PROJECT_SOURCE_DIR}/src/debug/report)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/page.html ${folder}/style.css
                                                                 ${folder}/script.js)
  file(READ ${folder}/page.html page)
  file(READ ${folder}/style.css style)
  file(READ ${folder}/script.js script)
  string(CONFIGURE "${page}" page @ONLY)
  file(CONFIGURE OUTPUT ${destination} CONTENT [[R"page(@page@)page"]] @ONLY)
endfunction()
