# From clang's syntax tree of the header to C statements that print each declaration of ours.
def ours: .name // "" | test("^tp_");

def layout($type):
    "printf(\"struct \($type): size %zu, alignment %zu\\n\", sizeof(\($type)), _Alignof(\($type)));",
    (.inner[] | select(.kind == "FieldDecl") |
        "printf(\"struct \($type): at %zu, \(.name): \(.type.qualType)\\n\", offsetof(\($type), \(.name)));");

.inner as $all | $all[] |
if .kind == "EnumDecl" then
    .inner[] | select(.kind == "EnumConstantDecl") | "printf(\"constant \(.name) = %d\\n\", \(.name));"
elif ours | not then
    empty
elif .kind == "FunctionDecl" then
    "puts(\"function \(.name): \(.type.qualType)\");"
elif .kind == "TypedefDecl" then
    .name as $name | .inner[0].ownedTagDecl.id as $tag |
    ($all[] | select(.id == $tag and .completeDefinition) | layout($name)) //
    "puts(\"type \($name): \(.type.qualType)\");"
else
    empty
end
