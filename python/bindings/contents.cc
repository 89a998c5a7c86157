// What many containers hold. After a network has run, a model's objects are in no cache, and Python would touch each
// one to count a reference. Comparing addresses reads only the containers.
#include "module.h"

namespace tilewright::python {
namespace {

/// Calls visit(object) for a list's items, a dictionary's keys and values, or another object's class and attributes.
/// The container itself comes first, so that an item cannot move to the next one unseen.
template <class Visit>
void visit_contents(PyObject* container, const Visit& visit) {
  visit(container);
  if (PyList_Check(container)) {
    for (Py_ssize_t at = 0; at < PyList_Size(container); ++at) visit(PyList_GetItem(container, at));
    return;
  }
  nb::object attributes;
  if (!PyDict_Check(container)) {
    visit(reinterpret_cast<PyObject*>(Py_TYPE(container)));
    attributes = nb::steal(PyObject_GenericGetDict(container, nullptr));
    if (!attributes.is_valid()) nb::raise_python_error();
    container = attributes.ptr();
  }
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(container, &at, &key, &value) != 0;) {
    visit(key);
    visit(value);
  }
}

nb::list contents_of(const nb::list& containers) {
  nb::list contents;
  for (const nb::handle container : containers)
    visit_contents(container.ptr(), [&](PyObject* object) { contents.append(nb::handle(object)); });
  return contents;
}

bool have_contents(const nb::list& containers, const nb::list& contents) {
  constexpr Py_ssize_t ahead = 8;
  const Py_ssize_t count = PyList_Size(containers.ptr());
  const Py_ssize_t expected = PyList_Size(contents.ptr());
  Py_ssize_t seen = 0;
  bool same = true;
  for (Py_ssize_t at = 0; at < count && same; ++at) {
    if (at + ahead < count) __builtin_prefetch(PyList_GetItem(containers.ptr(), at + ahead));
    visit_contents(PyList_GetItem(containers.ptr(), at), [&](const PyObject* object) {
      same = same && seen < expected && PyList_GetItem(contents.ptr(), seen++) == object;
    });
  }
  return same && seen == expected;
}

const Definition definition([](nb::module_& module) {
  module.def("_contents", contents_of, "What lists, dictionaries and the attributes of other objects hold.");
  module.def("_have_contents", have_contents, "Whether `_contents` would give these very objects.");
});

}  // namespace
}  // namespace tilewright::python
