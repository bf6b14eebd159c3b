package gocmd

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
)

// settings are what Run tells RunTool. They travel as an argument, since the environment would
// also reach the programs that go run and go test start.
type settings struct {
	ToolCommand []string
	Source      source

	// BuildFlags and Tags are the user's choices that apply to Duet's packages too.
	BuildFlags []string `json:",omitempty"`
	Tags       []string `json:",omitempty"`

	// UserToolexec is the user's own -toolexec, through which every tool still runs.
	UserToolexec []string `json:",omitempty"`

	// BuildsDuet is set for the second go command, which builds Duet's packages.
	BuildsDuet bool `json:",omitempty"`

	// ProgramImports names the import configuration of the program's link, while some of Duet's
	// packages are compiled against the archives in it.
	ProgramImports     string `json:",omitempty"`
	ProgramImportsDuet bool   `json:",omitempty"`
}

// toolexecFlag returns the flag that makes the go command call RunTool with these settings.
func (s settings) toolexecFlag() (string, error) {
	encoded, err := json.Marshal(s)
	if err != nil {
		return "", err
	}
	command, err := joinQuoted(append(slices.Clone(s.ToolCommand), base64.RawURLEncoding.EncodeToString(encoded)))
	return "-toolexec=" + command, err
}

func decodeSettings(arg string) (s settings, err error) {
	encoded, err := base64.RawURLEncoding.DecodeString(arg)
	if err == nil {
		err = json.Unmarshal(encoded, &s)
	}
	if err != nil {
		return s, fmt.Errorf("the first argument is not from duet go (%w); run `duet go build`", err)
	}
	return s, nil
}
