package stdedit

import (
	"go/scanner"
	"go/token"
	"strconv"
	"strings"
)

// oneLine returns the same Go code on one line and without comments. Two texts that differ only
// in their layout give the same result.
func oneLine(code string) string {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(code)), []byte(code), nil, 0)
	var words []string
	dropLast := func(word string) {
		if last := len(words) - 1; last >= 0 && words[last] == word {
			words = words[:last]
		}
	}
	for {
		_, kind, word := s.Scan()
		switch {
		case kind == token.EOF:
			dropLast(";")
			return strings.Join(words, " ")
		case kind == token.RPAREN:
			dropLast(",")
			word = ")"
		case kind == token.STRING:
			// A raw string may span lines.
			if value, err := strconv.Unquote(word); err == nil {
				word = strconv.Quote(value)
			}
		case kind.IsOperator():
			word = kind.String()
		}
		words = append(words, word)
	}
}
