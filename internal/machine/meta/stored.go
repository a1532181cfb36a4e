package meta

// ViewOf returns the metadata that a checkpoint's state holds.
func ViewOf(state []byte) (*View, error) {
	m := &machine{out: NewPublished()}
	if err := m.Restore(state); err != nil {
		return nil, err
	}
	return m.out.View(), nil
}
