package meta

import (
	"github.com/oncelog/oncelog/internal/security/quota"
	"github.com/oncelog/oncelog/internal/shard"
)

// AlterQuotas sets and removes clients' quotas, all or none. It is safe to send again.
var AlterQuotas = define(0x0170, "AlterQuotas", func(e *edit, changes *[]quota.Change) error {
	table, err := e.Quotas.With(*changes)
	if err == nil {
		e.Quotas = table
	}
	return err
}).since(shard.Rules2)
