# cmake -DROOT=folder -DFILES=a|b -DOUTPUT=file.c -P embed.cmake
# Writes the files into a C table, so that the library needs none of them at run time.

string(REPLACE "|" ";" files "${FILES}")
set(texts "")
set(rows "")
foreach(file IN LISTS files)
    string(MAKE_C_IDENTIFIER "text_${file}" name)
    file(READ "${ROOT}/${file}" hex HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
    string(APPEND texts "static const unsigned char ${name}[] = {${bytes}0};\n")
    string(APPEND rows "    {\"${file}\", (const char *)${name}},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"single/runtime/embedded.h\"\n${texts}"
    "const embedded_file embedded_files[] = {\n${rows}    {0, 0},\n};\n")
