package stdedit

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"slices"
)

// For returns the changes that apply to a release of Go, such as "go1.27".
func (p Package) For(release string) Package {
	excludes := func(releases []string) bool { return len(releases) > 0 && !slices.Contains(releases, release) }
	p.Edits = slices.DeleteFunc(slices.Clone(p.Edits), func(e Edit) bool { return excludes(e.Releases) })
	p.Files = slices.DeleteFunc(slices.Clone(p.Files), func(f File) bool { return excludes(f.Releases) })
	return p
}

// Apply makes the edits to a package's source files, which are keyed by absolute path. It returns
// the new text of those that change. That text can be compiled from any folder, since it starts
// with a line directive that names the original.
func (p Package) Apply(sources map[string][]byte) (map[string][]byte, error) {
	edited := map[string][]byte{}
	found := map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		f, err := parseFile(path, sources[path])
		if err != nil {
			return nil, err
		}
		for _, decl := range f.syntax.Decls {
			fn, isFunc := decl.(*ast.FuncDecl)
			if !isFunc {
				continue
			}
			for _, edit := range p.Edits {
				if edit.Func != funcName(fn) {
					continue
				}
				found[edit.Func] = true
				if err := f.apply(edit, fn); err != nil {
					return nil, fmt.Errorf("%s.%s in %s %w", p.Path, edit.Func, path, err)
				}
			}
		}
		if len(f.splices) > 0 {
			edited[path], err = f.result()
			if err != nil {
				return nil, err
			}
		}
	}
	for _, edit := range p.Edits {
		if !found[edit.Func] {
			return nil, fmt.Errorf("package %s has no function %s", p.Path, edit.Func)
		}
	}
	return edited, nil
}

// funcName names a function as Edit.Func does.
func funcName(fn *ast.FuncDecl) string {
	if fn.Recv != nil && len(fn.Recv.List) > 0 {
		// The first identifier is the type's name, whether it is a pointer or has parameters.
		for node := range ast.Preorder(fn.Recv.List[0].Type) {
			if receiver, ok := node.(*ast.Ident); ok {
				return receiver.Name + "." + fn.Name.Name
			}
		}
	}
	return fn.Name.Name
}

// A sourceFile collects the changes to one file. They are made to its text, because printing a
// changed tree would move lines.
type sourceFile struct {
	path    string
	text    []byte
	syntax  *ast.File
	splices []splice
}

// A splice replaces the bytes from start up to end.
type splice struct {
	start, end int
	text       string
}

func parseFile(path string, text []byte) (*sourceFile, error) {
	syntax, err := parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution)
	return &sourceFile{path: path, text: text, syntax: syntax}, err
}

func (f *sourceFile) offset(pos token.Pos) int { return int(pos - f.syntax.FileStart) }

func (f *sourceFile) textOf(node ast.Node) string {
	return string(f.text[f.offset(node.Pos()):f.offset(node.End())])
}

func (f *sourceFile) replace(start, end token.Pos, text string) {
	f.splices = append(f.splices, splice{f.offset(start), f.offset(end), text})
}

// apply returns errors that continue a sentence whose subject is the function.
func (f *sourceFile) apply(edit Edit, fn *ast.FuncDecl) error {
	if signature := f.textOf(fn.Type); oneLine(signature) != oneLine(edit.Signature) {
		return fmt.Errorf("is declared as %q, not as %q", signature, edit.Signature)
	}
	if edit.Rename != "" {
		f.replace(fn.Name.Pos(), fn.Name.End(), edit.Rename)
	}
	if edit.Prologue == "" && len(edit.Calls) == 0 {
		return nil
	}
	if fn.Body == nil {
		return errors.New("has no body")
	}
	if edit.Prologue != "" {
		f.replace(fn.Body.Lbrace+1, fn.Body.Lbrace+1, oneLine(edit.Prologue)+";")
	}
	for _, callee := range slices.Sorted(maps.Keys(edit.Calls)) {
		before := len(f.splices)
		for node := range ast.Preorder(fn.Body) {
			if call, ok := node.(*ast.CallExpr); ok && f.textOf(call.Fun) == callee {
				f.replace(call.Fun.Pos(), call.Fun.End(), edit.Calls[callee])
			}
		}
		if len(f.splices) == before {
			return fmt.Errorf("does not call %s", callee)
		}
	}
	return nil
}

func (f *sourceFile) result() ([]byte, error) {
	slices.SortStableFunc(f.splices, func(a, b splice) int { return cmp.Or(a.start-b.start, a.end-b.end) })
	out := fmt.Appendf(nil, "//line %s:1:1\n", f.path)
	copied := 0
	for _, s := range f.splices {
		if s.start < copied {
			return nil, fmt.Errorf("two edits change the same part of %s", f.path)
		}
		out = append(append(out, f.text[copied:s.start]...), s.text...)
		copied = s.end
	}
	return append(out, f.text[copied:]...), nil
}
