package fetchcache

// A tree is an AVL tree of spans in address order. The paper's is red-black
// (§6.1); this has the same bounds and a simpler removal. A span stays in its
// node for life, so a pointer to it survives changes to the others.
type tree struct {
	root  *node
	count int
	nodes region[node]
	spare *node // removed nodes, chained through left
}

type node struct {
	span
	left, right *node
	height      int8
}

// build fills an empty tree from sorted spans in linear time (§6.1).
func (t *tree) build(sorted []span) { t.root = t.subtreeOf(sorted) }

func (t *tree) subtreeOf(sorted []span) *node {
	if len(sorted) == 0 {
		return nil
	}
	middle := len(sorted) / 2
	n := t.newNode(&sorted[middle])
	n.left, n.right = t.subtreeOf(sorted[:middle]), t.subtreeOf(sorted[middle+1:])
	n.measure()
	return n
}

// seek returns the first span that ends after addr, or nil.
func (t *tree) seek(addr uintptr) *span {
	var found *span
	for n := t.root; n != nil; {
		if n.origin.end() > addr {
			found, n = &n.span, n.left
		} else {
			n = n.right
		}
	}
	return found
}

func (t *tree) insert(s *span) { t.root = t.root.with(t.newNode(s)) }

// remove drops the span that starts at start, which must exist.
func (t *tree) remove(start uintptr) {
	var removed *node
	t.root, removed = t.root.without(start)
	*removed = node{left: t.spare}
	t.spare = removed
	t.count--
}

func (t *tree) reset() {
	t.nodes.scrub()
	t.nodes.reset()
	t.root, t.spare, t.count = nil, nil, 0
}

func (t *tree) newNode(s *span) *node {
	n := t.spare
	if n != nil {
		t.spare = n.left
	} else {
		n = &t.nodes.alloc(1)[0]
	}
	n.span, n.left, n.right, n.height = *s, nil, nil, 1
	t.count++
	return n
}

// with adds leaf below n and returns the subtree's new root.
func (n *node) with(leaf *node) *node {
	if n == nil {
		return leaf
	}
	child := &n.right
	if leaf.origin.start() < n.origin.start() {
		child = &n.left
	}
	*child = (*child).with(leaf)
	if (*child).height < n.height {
		return n
	}
	return n.balanced()
}

func (n *node) without(start uintptr) (root, removed *node) {
	switch {
	case start < n.origin.start():
		n.left, removed = n.left.without(start)
	case start > n.origin.start():
		n.right, removed = n.right.without(start)
	case n.right == nil:
		return n.left, n
	default:
		right, successor := n.right.withoutFirst()
		successor.left, successor.right = n.left, right
		return successor.balanced(), n
	}
	return n.balanced(), removed
}

func (n *node) withoutFirst() (root, first *node) {
	if n.left == nil {
		return n.right, n
	}
	n.left, first = n.left.withoutFirst()
	return n.balanced(), first
}

// balanced repairs n after one of its subtrees grew or shrank by a level.
func (n *node) balanced() *node {
	switch tilt := n.tilt(); {
	case tilt > 1:
		if n.right.tilt() < 0 {
			n.right = n.right.rotatedRight()
		}
		return n.rotatedLeft()
	case tilt < -1:
		if n.left.tilt() > 0 {
			n.left = n.left.rotatedLeft()
		}
		return n.rotatedRight()
	}
	n.measure()
	return n
}

func (n *node) rotatedLeft() *node {
	top := n.right
	n.right, top.left = top.left, n
	n.measure()
	top.measure()
	return top
}

func (n *node) rotatedRight() *node {
	top := n.left
	n.left, top.right = top.right, n
	n.measure()
	top.measure()
	return top
}

func (n *node) measure()   { n.height = 1 + max(heightOf(n.left), heightOf(n.right)) }
func (n *node) tilt() int8 { return heightOf(n.right) - heightOf(n.left) }

func heightOf(n *node) int8 {
	if n == nil {
		return 0
	}
	return n.height
}
