package libos

type control struct{}

func (st *Stack) startControl(Config, *settings) {}

func (c *control) close() {}
