// Package doctor finds out which links a machine can run, and which commands would make the others
// work. [Examine] returns a [Report], which has a [Check] for each fact and a [Link] for each
// verdict. It changes nothing on the machine, and any goroutine may call it.
package doctor
