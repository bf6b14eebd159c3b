package aaa

import "testing"

func TestEcho(t *testing.T) {
	if got := Echo("hello"); got != "hello" {
		t.Fatal(got)
	}
}
