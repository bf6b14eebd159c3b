package stdedit

// A Package holds the changes to one package of the standard library.
type Package struct {
	// Path is the import path, such as "internal/poll".
	Path  string
	Edits []Edit
	Files []File
}

// An Edit changes one function. Prologue, Calls and Rename may be combined.
type Edit struct {
	// Func names the function, as "Syscall6", or the method, as "pollDesc.wait".
	Func string

	// Signature is the declaration that the function must have, up to its body, such as
	// "func (pd *pollDesc) wait(mode int, isFile bool) error". The names of parameters count,
	// since Prologue uses them. Spacing and comments do not.
	Signature string

	// Prologue holds statements to run before the function's own. It may span lines, and stack
	// traces give it the line of the function's opening brace. It can use only the imports of the
	// function's file, so it usually calls a function of an added File.
	Prologue string

	// Calls redirects calls in the function's body. A key is the callee as it is written there,
	// such as "runtime_pollWait" or "syscall.Close", and its value is the callee to put in its
	// place. Each key must occur at least once.
	Calls map[string]string

	// Rename gives the function another name, so that an added File can declare one with the old
	// name. Stack traces show the new name. Directives that name the function, such as
	// go:linkname, then apply to the added one.
	Rename string

	// Releases limits the edit to some releases of Go, such as "go1.27". Empty means all.
	Releases []string
}

// A File is a Go source file to add to a package. It may import "unsafe" and what the package
// imports already. Build constraints in it are not evaluated.
type File struct {
	// Name is the file's name in stack traces, such as "duet_syscall.go".
	Name   string
	Source string

	// Releases limits the file to some releases of Go, such as "go1.27". Empty means all.
	Releases []string
}
