# Makes the man page `page` from the Markdown file `source`, whose title is "# name(section)" and whose first
# paragraph is "name - summary". Run with cmake -P, and those two, `lowdown` and `version` defined.

file(READ "${source}" text)
if(NOT text MATCHES "^# ([a-z-]+)\\(([1-8])\\)\n")
  message(FATAL_ERROR "${source} does not begin with a title such as \"# tpctl(1)\"")
endif()
string(TOUPPER "${CMAKE_MATCH_1}" title)
set(section ${CMAKE_MATCH_2})
string(REPLACE "${CMAKE_MATCH_0}" "\n## Name\n" text "${text}")

# Headings move up a level, and a man page's sections are in capitals.
string(REGEX MATCHALL "\n## [^\n;]+\n" headings "${text}")
foreach(heading ${headings})
  string(TOUPPER "${heading}" capitals)
  string(REPLACE "## " "# " capitals "${capitals}")
  string(REPLACE "${heading}" "${capitals}" text "${text}")
endforeach()
string(REPLACE "\n### " "\n## " text "${text}")

# Without "smart" typography, which would turn the -- of an option into a dash.
file(WRITE "${page}.md" "${text}")
execute_process(COMMAND "${lowdown}" -s -Tman --out-no-smarty --nroff-nolinks --parse-no-super -M "title=${title}"
                        -M "section=${section}" -M "source=tpool ${version}" -M "volume=tpool manual" "${page}.md"
                OUTPUT_VARIABLE roff COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE "${page}.md")

# A table's last column, which has the sentences, takes the width that is left. No option is hyphenated.
string(REGEX REPLACE " expand allbox;\n([^\n]+)\n([^\n]+)\\.\n" " allbox;\n\\1\n\\2x.\n" roff "${roff}")
string(REGEX REPLACE "\n(\\.TH [^\n]+)" "\n\\1\n.nh\n.ad l" roff "${roff}")
# The first line tells man that the page has tables.
file(WRITE "${page}" "'\\\" t\n${roff}")
