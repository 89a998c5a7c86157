# Writes each C++ sample of the Markdown pages to a file in `folder`. One without a main() becomes the body of one.
/^```cpp$/ { inside = 1; includes = body = ""; next }
inside && /^```$/ {
  inside = 0
  file = FILENAME
  gsub(/.*\/|\.md$/, "", file)
  file = folder "/" file "_" FNR ".cc"
  if (body ~ /int main\(/) print includes body > file
  else print includes "#include \"context.h\"\nint main() {\n" body "}" > file
}
inside && /^#include/ { includes = includes $0 "\n"; next }
inside { body = body $0 "\n" }
