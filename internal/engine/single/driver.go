package single

import "github.com/oncelog/oncelog/internal/engine"

// Driver is the engine.Driver of a single node.
type Driver = engine.Sequencer

// Open recovers the shards in cfg.Dir, and then has each lead.
func Open(cfg engine.Config) (*Driver, error) { return engine.Open(cfg) }
