package broker

import "github.com/oncelog/oncelog/internal/node"

// open opens a node, which the caller closes through the broker's node field.
func open(cfg node.Config) (*Broker, error) {
	n, err := node.Open(cfg)
	if err != nil {
		return nil, err
	}
	return New(n), nil
}
