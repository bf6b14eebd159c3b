// Package doctor finds out which links a machine can run, and which commands would make the others
// work. [Examine] returns a [Report], which has a [Check] for each fact and a [Link] for each
// verdict. It changes nothing on the machine. [Try] opens one link for a moment, and reports whether
// full-size frames pass through it. Any goroutine may call them.
package doctor
