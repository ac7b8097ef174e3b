"""The built-in lenses. They use only `observatory.lens`, as a third party's would."""
