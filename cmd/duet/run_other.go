//go:build !linux

package main

import "errors"

func runProgram([]string) error {
	return errors.New("only programs on Linux have finishers; start the program itself")
}
