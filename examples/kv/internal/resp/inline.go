package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

// parseInline reads a command as a person types it.
func (p *parser) parseInline(args [][]byte, in []byte) (_ [][]byte, used int, err error) {
	in = in[:min(len(in), maxInline+1)]
	end := bytes.IndexByte(in[p.checked:], '\n')
	if end < 0 {
		p.checked = len(in)
		if len(in) > maxInline {
			err = errLongInline
		}
		return args, 0, err
	}
	end += p.checked
	*p = parser{}
	for line := in[:end]; ; {
		if line = bytes.TrimLeft(line, spaces); len(line) == 0 {
			return args, end + 1, nil
		}
		var word []byte
		if word, line, err = cutWord(line); err != nil {
			return args, 0, err
		}
		args = append(args, word)
	}
}

const spaces = " \t\r\v\f"

func cutWord(line []byte) (word, rest []byte, _ error) {
	end := bytes.IndexAny(line, " \t\r\"'")
	if end < 0 {
		return line, nil, nil
	}
	word, quote := line[:end:end], line[end]
	if quote != '"' && quote != '\'' {
		return word, line[end:], nil
	}
	for rest = line[end+1:]; len(rest) > 0; {
		b, size := rest[0], 1
		switch {
		case b == quote && (len(rest) == 1 || strings.IndexByte(spaces, rest[1]) >= 0):
			return word, rest[1:], nil
		case b == quote:
			return nil, nil, errQuotes
		case b != '\\' || len(rest) == 1:
		case quote == '"':
			b, size = unescape(rest)
		case rest[1] == '\'':
			b, size = '\'', 2
		}
		word, rest = append(word, b), rest[size:]
	}
	return nil, nil, errQuotes
}

func unescape(text []byte) (_ byte, size int) {
	var decoded [1]byte
	if len(text) >= 4 && text[1] == 'x' {
		if _, err := hex.Decode(decoded[:], text[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
