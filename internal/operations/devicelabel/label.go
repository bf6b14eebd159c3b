package devicelabel

import "encoding/json"

// A Label says which device something is. The zero value says nothing.
type Label struct {
	// Name is that of an nvme.Identity.
	Name string
	// Describe returns an nvme.Description.
	Describe func() json.RawMessage
}

// A Carrier lets a public type carry a label, by embedding, without showing it.
type Carrier struct{ label Label }

// New returns a carrier of the label.
func New(label Label) Carrier { return Carrier{label} }

func (c Carrier) unwrapLabel() Label { return c.label }

// Of returns the label of a device that embeds a Carrier, and otherwise the zero Label.
func Of(device interface{ Size() int64 }) Label {
	if carrier, ok := device.(interface{ unwrapLabel() Label }); ok {
		return carrier.unwrapLabel()
	}
	return Label{}
}
