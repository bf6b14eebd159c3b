// Command probe makes one connection to itself, and knows nothing of Duet.
package main

import (
	"fmt"

	"aaa.example/probe/aaa"
)

func main() { fmt.Println(aaa.Echo("hello")) }
