<annotation><filename>p2.png</filename><object><name>dog</name><bndbox><xmin>2</xmin><ymin>3</ymin><xmax>21</xmax><ymax>24</ymax></bndbox></object></annotation>
