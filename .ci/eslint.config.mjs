import js from '@eslint/js'
import globals from 'globals'

export default [
  js.configs.recommended,
  { files: ['internal/serve/console/assets/**'], languageOptions: { globals: globals.browser } },
  { files: ['test/compat/node/**'], languageOptions: { sourceType: 'commonjs', globals: globals.node } },
]
